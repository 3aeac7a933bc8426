# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The layers, lowest first. A folder includes only from those before it.
pkg_check_modules(JSON_C REQUIRED IMPORTED_TARGET json-c)
pkg_check_modules(INIH REQUIRED IMPORTED_TARGET inih)
pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET libdw libelf)
pkg_check_modules(ISAL REQUIRED IMPORTED_TARGET libisal)
pkg_check_modules(MNL REQUIRED IMPORTED_TARGET libmnl)
pkg_check_modules(CURSES REQUIRED IMPORTED_TARGET ncursesw)
include_directories("${CMAKE_CURRENT_SOURCE_DIR}" ${IBVERBS_INCLUDE_DIRS})
add_compile_definitions(SOFTIB_VERSION="${PROJECT_VERSION}")
set(CMAKE_C_VISIBILITY_PRESET hidden)

# A post or a poll passes through several files.
include(CheckIPOSupported)
check_ipo_supported(RESULT have_ipo)
if(have_ipo AND NOT SOFTIB_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
endif()

# Two builds work together only if the sources that give shared memory its meaning are the same.
# Those are the layers from transport down, which include nothing from any other.
file(GLOB_RECURSE protocol_sources CONFIGURE_DEPENDS
  transport/* hca/* responder/* memory/* shm/* fabric/* ipc/* mad/* wire/* base/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${protocol_sources})
set(digest "${CMAKE_SIZEOF_VOID_P}")
foreach(source IN LISTS protocol_sources)
  file(SHA256 "${source}" part)
  string(SHA256 digest "${digest}${part}")
endforeach()
string(SUBSTRING "${digest}" 0 16 digest)
set_source_files_properties(ipc/socket.c PROPERTIES COMPILE_DEFINITIONS SOFTIB_BUILD=0x${digest}u)

function(softib_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "" "" "SOURCES;USES")
  add_library(softib_${name} STATIC ${layer_SOURCES})
  target_include_directories(softib_${name} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(softib_${name} PUBLIC ${layer_USES})
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_INTERPROCEDURAL_OPTIMIZATION)
    target_link_options(softib_${name} INTERFACE -flto=auto)
  endif()
endfunction()

softib_layer(base USES Threads::Threads SOURCES
  base/cause.c base/fd_table.c base/hash.c base/intervals.c
  base/log.c base/loop.c base/names.c base/options.c base/spinlock.c base/sys.c base/timer.c
  base/elf_object.c base/interpose.c base/process.c base/text.c base/thread.c)
set_source_files_properties(base/elf_object.c base/interpose.c PROPERTIES
  COMPILE_OPTIONS "-fno-sanitize=all;-fno-lto")
softib_layer(wire USES softib_base SOURCES wire/envelope.c wire/netlink.c wire/packet.c)
softib_layer(icrc USES softib_wire PkgConfig::ISAL SOURCES wire/icrc.c)
softib_layer(mpa USES softib_base PkgConfig::ISAL SOURCES wire/iwarp.c)
softib_layer(mad USES softib_base SOURCES
  mad/agent.c mad/mad.c mad/rmpp_receive.c mad/rmpp_send.c mad/transaction.c
  mad/path.c mad/sa_client.c
  mad/ibcm/conn.c mad/ibcm/connect.c mad/ibcm/early.c mad/ibcm/end.c mad/ibcm/ibcm.c mad/ibcm/sidr.c)
softib_layer(ipc USES softib_base SOURCES
  ipc/check.c ipc/directory.c ipc/interfaces.c ipc/job.c ipc/link.c ipc/reservation.c ipc/socket.c)
softib_layer(fabric USES softib_base SOURCES
  fabric/counters.c fabric/ethernet.c fabric/fault_place.c fabric/fault_rule.c fabric/hw_counters.c
  fabric/machine.c fabric/mpa.c fabric/named_ports.c fabric/profile.c fabric/quantity.c fabric/route.c
  fabric/subnet.c fabric/tokens.c fabric/topology.c
  fabric/topology/cables.c fabric/topology/comment.c fabric/topology/generate.c
  fabric/topology/guids.c fabric/topology/hosts.c fabric/topology/lines.c fabric/topology/load.c
  fabric/topology/draft.c fabric/topology/noise.c fabric/topology/parse.c
  fabric/topology/port_report.c fabric/topology/rates.c fabric/topology/shape.c
  fabric/topology/source.c)
softib_layer(profile_file USES softib_fabric PkgConfig::INIH SOURCES fabric/profile_file.c)
softib_layer(shm USES softib_fabric softib_ipc ${CMAKE_DL_LIBS} SOURCES
  shm/arena.c shm/client.c shm/cq_ring.c shm/dma.c shm/error_log.c shm/faults.c shm/file_map.c
  shm/guard.c shm/liveness.c shm/lock.c shm/peer.c shm/rq_ring.c shm/sharers.c)
softib_layer(memory USES softib_shm SOURCES
  memory/aside.c memory/backing.c memory/copy.c memory/extents.c memory/file_view.c
  memory/foreign.c memory/key_check.c
  memory/keys.c memory/maps.c memory/move.c memory/pages.c memory/pull.c memory/relay.c
  memory/relay_server.c memory/sge_copy.c
  memory/split.c memory/window.c)
softib_layer(responder USES softib_memory SOURCES
  responder/migration.c responder/placement.c responder/receive.c responder/responder.c
  responder/target.c)
softib_layer(rules USES softib_ipc SOURCES check/listener.c check/rules.c check/temper.c)
softib_layer(hca USES softib_responder SOURCES
  hca/channel.c hca/completer.c hca/context.c hca/cq.c hca/cq_placement.c hca/cq_poll.c hca/dm.c
  hca/explain.c hca/failure.c hca/hca.c hca/idle.c hca/injection.c hca/linger.c
  hca/migration.c hca/mr.c hca/mw.c hca/pd.c hca/qp.c hca/qp_attr.c hca/qp_mcast.c hca/qp_modify.c
  hca/qp_publish.c hca/remap.c hca/requester.c hca/rq.c hca/schedule.c hca/service.c hca/sq.c
  hca/shared_qp.c hca/sharing.c hca/srq.c hca/xrc.c)
softib_layer(transport USES softib_hca SOURCES
  transport/direct/bounce.c transport/direct/deliver.c transport/direct/direct.c
  transport/direct/path.c transport/direct/pipeline.c
  transport/iwarp/verbs.c transport/packet/verbs.c transport/proxy/owner.c)
softib_layer(check USES softib_transport softib_rules SOURCES
  check/check.c check/checker.c check/claims.c check/cm_events.c check/completions.c
  check/delays.c
  check/failures.c check/hazards.c check/objects.c check/receives.c check/reorder.c check/report.c
  check/schedule.c check/sends.c check/stack.c check/waits.c)
softib_layer(engine USES softib_wire SOURCES
  transport/packet/answers.c transport/packet/engine.c transport/packet/execute.c
  transport/packet/frame.c transport/packet/receiver.c transport/packet/replies.c
  transport/packet/sender.c)
softib_layer(proxy USES softib_responder softib_wire SOURCES
  transport/interface.c transport/proxy/proxy_qp.c transport/proxy/proxy_sends.c)
softib_layer(rdmap USES softib_mpa SOURCES
  transport/iwarp/rdmap.c transport/iwarp/rdmap_receive.c transport/iwarp/rdmap_send.c
  transport/iwarp/negotiation.c)
softib_layer(rnic USES softib_rdmap softib_proxy SOURCES
  transport/iwarp/rnic.c transport/iwarp/setup.c transport/iwarp/socket.c
  transport/iwarp/stream.c  transport/iwarp/traffic.c)
softib_layer(network USES softib_rnic softib_mad softib_engine softib_icrc softib_proxy SOURCES
  transport/packet/endpoint.c transport/packet/endpoint_receives.c
  transport/packet/impair.c transport/packet/links.c
  transport/packet/groups.c transport/packet/network.c transport/packet/udp.c transport/wire.c)
softib_layer(mgmt USES softib_fabric softib_mad SOURCES
  mgmt/delivery.c mgmt/directed.c mgmt/mgmt.c mgmt/ping.c mgmt/pma.c mgmt/ports.c
  mgmt/sm/lids.c mgmt/sm/routing.c mgmt/sm/sa.c mgmt/sm/sa_members.c mgmt/sm/sa_nodes.c
  mgmt/sm/sa_paths.c mgmt/sm/sa_query.c mgmt/sm/sa_reports.c mgmt/sm/sa_services.c
  mgmt/sm/sa_tables.c mgmt/sm/sm.c
  mgmt/sma/port_info.c mgmt/sma/port_tables.c mgmt/sma/sma.c mgmt/sma/switch.c mgmt/sma/traps.c)
softib_layer(cm USES softib_mgmt softib_rnic SOURCES
  mgmt/cm/address.c mgmt/cm/bindings.c mgmt/cm/ethernet_route.c
  mgmt/cm/id.c mgmt/cm/infiniband.c mgmt/cm/infiniband_route.c mgmt/cm/infiniband_service.c
  mgmt/cm/iwarp.c mgmt/cm/multicast.c)
softib_layer(kernel_abi USES softib_cm softib_ipc softib_rules softib_wire SOURCES
  kernel_abi/device.c kernel_abi/umad.c
  kernel_abi/netlink/adapters.c kernel_abi/netlink/requests.c kernel_abi/netlink/resources.c
  kernel_abi/sysfs/attributes.c kernel_abi/sysfs/pci.c kernel_abi/sysfs/trees.c kernel_abi/sysfs/writer.c
  kernel_abi/ucma/checked.c kernel_abi/ucma/commands.c kernel_abi/ucma/device.c
  kernel_abi/ucma/encode.c kernel_abi/ucma/ids.c)
softib_layer(isolate USES softib_fabric softib_ipc PkgConfig::MNL SOURCES
  isolate/isolate.c isolate/mounts.c isolate/network.c isolate/rights.c)

# The build tree has the shape of an installation, and the command finds the rest from its own path.
set(library_dir "${CMAKE_INSTALL_LIBDIR}/softib")
set(daemon_dir "${CMAKE_INSTALL_LIBEXECDIR}/softib")
file(RELATIVE_PATH library_from_bin "${CMAKE_INSTALL_FULL_BINDIR}"
  "${CMAKE_INSTALL_FULL_LIBDIR}/softib/libsoftib.so")
file(RELATIVE_PATH daemon_from_bin "${CMAKE_INSTALL_FULL_BINDIR}"
  "${CMAKE_INSTALL_FULL_LIBEXECDIR}/softib/softibd")
get_filename_component(library_out "${PROJECT_BINARY_DIR}/bin/${library_from_bin}/.." ABSOLUTE)
get_filename_component(daemon_out "${PROJECT_BINARY_DIR}/bin/${daemon_from_bin}/.." ABSOLUTE)

add_subdirectory(preload)

add_executable(softibd
  daemon/calls.c daemon/capture.c daemon/claim.c daemon/clients.c daemon/connections.c
  daemon/ethernet.c daemon/faults.c daemon/files.c daemon/handles.c daemon/lifetime.c daemon/main.c
  daemon/fault_effects.c daemon/hotplug.c daemon/isolation.c daemon/mcast.c daemon/members.c
  daemon/qps.c daemon/wire.c)
target_link_libraries(softibd PRIVATE softib_isolate softib_kernel_abi softib_network)
set_target_properties(softibd PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${daemon_out}")

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.c)
add_executable(softib ${command_sources})
get_filename_component(programs_from_bin "${daemon_from_bin}" DIRECTORY)
get_filename_component(libraries_from_bin "${library_from_bin}" DIRECTORY)
target_compile_definitions(softib PRIVATE
  SOFTIB_RDS_LIBRARY="${libraries_from_bin}/libsoftib-rds.so"
  SOFTIB_LIBRARY="${library_from_bin}" SOFTIB_DAEMON="${daemon_from_bin}"
  SOFTIB_PROGRAMS="${programs_from_bin}")
target_link_libraries(softib PRIVATE softib_profile_file softib_ipc softib_rules PkgConfig::JSON_C
  softib_isolate PkgConfig::CURSES PkgConfig::LIBDW PkgConfig::MNL ${CMAKE_DL_LIBS})
set_target_properties(softib PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
add_dependencies(softib softibd softib_preload)

install(TARGETS softib RUNTIME DESTINATION "${CMAKE_INSTALL_BINDIR}")
configure_file(cli/mpi-agent "${daemon_out}/mpi-agent" COPYONLY)
configure_file(cli/rds-wake "${daemon_out}/rds-wake" COPYONLY)
configure_file(cli/tsan.supp "${daemon_out}/tsan.supp" COPYONLY)
configure_file(cli/check.supp "${daemon_out}/check.supp" COPYONLY)
install(FILES cli/check.supp cli/tsan.supp DESTINATION "${daemon_dir}")
install(PROGRAMS cli/mpi-agent cli/rds-wake DESTINATION "${daemon_dir}")
install(TARGETS softibd RUNTIME DESTINATION "${daemon_dir}")

add_subdirectory(upper)
