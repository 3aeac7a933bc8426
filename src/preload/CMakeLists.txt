# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
add_library(softib_preload MODULE
  files/attribute.c files/descriptors.c files/device.c files/listing.c files/paths.c files/ucma.c
  files/umad.c files/vpath.c
  loader/dlopen.c loader/rebind.c
  memory/heap.c memory/mappings.c memory/mlockall.c memory/ptracer.c memory/signals.c
  net/endpoint.c net/environment.c net/hosts.c net/hosts_file.c net/interfaces.c net/ioctls.c
  net/listeners.c net/localhost.c net/names.c net/netdevs.c net/sockets.c net/source.c
  netlink/calls.c netlink/rdma.c netlink/route.c netlink/socket.c
  verbs/ah.c verbs/batch.c verbs/checked.c verbs/cmd_file.c verbs/commands.c
  verbs/context.c verbs/cq.c verbs/cq_ex.c verbs/device.c
  verbs/events.c verbs/fallback.c verbs/helpers.c verbs/import.c verbs/mr.c
  verbs/objects.c verbs/pd.c verbs/post.c verbs/qp.c verbs/query.c verbs/srq.c verbs/tsan.c
  verbs/unsupported.c)
include(CheckStructHasMember)
check_struct_has_member("struct ibv_qp_ex" wr_atomic_write infiniband/verbs.h HAVE_WR_ATOMIC_WRITE)
if(HAVE_WR_ATOMIC_WRITE)
  target_compile_definitions(softib_preload PRIVATE HAVE_WR_ATOMIC_WRITE)
endif()

set_source_files_properties(loader/dlopen.c PROPERTIES COMPILE_OPTIONS
  "-O2;-foptimize-sibling-calls;-fno-sanitize=all;-fno-lto")
# Other libraries' constructors call these before a sanitizer has started.
set_source_files_properties(files/attribute.c files/paths.c loader/rebind.c memory/heap.c
  memory/mappings.c memory/ptracer.c PROPERTIES COMPILE_OPTIONS "-fno-sanitize=all;-fno-lto")
set_source_files_properties(files/vpath.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)
# Its prototypes differ from those of verbs.h on purpose.
set_source_files_properties(verbs/unsupported.c PROPERTIES COMPILE_OPTIONS -fno-lto)

# The hooks of memory/hooks.h take glibc's oldest version for this processor. It has to be the
# library's first, since only that one also satisfies a reference that has no version.
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/oldest.c" "int getpid(void); int main(void) { return getpid(); }")
try_compile(has_oldest "${CMAKE_CURRENT_BINARY_DIR}/oldest" "${CMAKE_CURRENT_BINARY_DIR}/oldest.c"
  COPY_FILE "${CMAKE_CURRENT_BINARY_DIR}/oldest.out")
file(STRINGS "${CMAKE_CURRENT_BINARY_DIR}/oldest.out" libc_versions REGEX "^GLIBC_[0-9.]+$")
list(SORT libc_versions COMPARE NATURAL)
list(GET libc_versions 0 libc_version)
set(hook_versions "${CMAKE_CURRENT_BINARY_DIR}/hooks.map")
file(GENERATE OUTPUT "${hook_versions}" CONTENT "${libc_version} { local: hook_*; };\nSOFTIB_HOOKS { };\n")
set_source_files_properties(memory/heap.c memory/mappings.c PROPERTIES
  COMPILE_DEFINITIONS "LIBC_VERSION=\"${libc_version}\"")

set(versions "${CMAKE_CURRENT_SOURCE_DIR}/verbs/versions.map")
target_link_libraries(softib_preload PRIVATE softib_check softib_wire)
target_link_options(softib_preload PRIVATE
  "LINKER:--version-script=${hook_versions}"
  "LINKER:--version-script=${versions},-z,nodelete,-Bsymbolic-functions,--as-needed")
set_target_properties(softib_preload PROPERTIES OUTPUT_NAME softib LINK_DEPENDS "${versions}"
  LIBRARY_OUTPUT_DIRECTORY "${library_out}")
install(TARGETS softib_preload LIBRARY DESTINATION "${library_dir}")
