# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The behaviour suite knows libibverbs and librdmacm, and nothing of softib, so it runs on any
# adapter.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
pkg_check_modules(RDMACM REQUIRED IMPORTED_TARGET librdmacm)

set(SUITE_LIBRARIES PkgConfig::RDMACM PkgConfig::IBVERBS PkgConfig::CMOCKA Threads::Threads)

function(add_suite name)
  add_executable(${name} main.c
    support/end.c support/manager.c support/path.c support/peer.c support/probe.c support/suite.c
    support/usage.c support/window.c support/work.c ${ARGN})
  target_link_libraries(${name} PRIVATE ${SUITE_LIBRARIES})
endfunction()

add_suite(behaviour support/traffic.c support/memory_model.c
  transfers.c ordering.c atomics.c unreliable.c srq.c extended.c crowded.c
  states.c posting.c errors.c retries.c events.c
  mappings.c memory.c windows.c window_races.c limits.c huge.c process.c threads.c
  resources.c descriptors.c imports.c shared_qps.c
  placement.c
  streams.c
  model.c
  rules.c
  harm.c
  kept_pages.c
  allocators.c
  holes.c
  cramped.c
  tools.c
  kills.c stops.c daemon.c iwarp.c)

add_suite(behaviour_migration migration.c)

# Programs with a sanitizer, for a softib that has none: see test_tools.py and test_allocators.py.
if(NOT SOFTIB_SANITIZE)
  add_suite(behaviour_thread tools.c threads.c retries.c support/traffic.c)
  add_suite(behaviour_address kept_pages.c allocators.c holes.c)
  foreach(sanitizer IN ITEMS thread address)
    target_compile_options(behaviour_${sanitizer} PRIVATE -fsanitize=${sanitizer})
    target_link_options(behaviour_${sanitizer} PRIVATE -fsanitize=${sanitizer})
    add_executable(behaviour_static_${sanitizer} $<TARGET_OBJECTS:behaviour_${sanitizer}>)
    target_link_libraries(behaviour_static_${sanitizer} PRIVATE ${SUITE_LIBRARIES})
    target_link_options(behaviour_static_${sanitizer} PRIVATE
      -fsanitize=${sanitizer} "$<$<C_COMPILER_ID:GNU>:-static-libasan;-static-libtsan>")
  endforeach()
endif()
