# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
pkg_check_modules(MNL REQUIRED IMPORTED_TARGET libmnl)

# What reads and writes messages is apart, for the fuzzer and the tests.
add_library(softib_ipoib_formats STATIC handshake.c ip.c resolution.c)
target_link_libraries(softib_ipoib_formats PUBLIC softib_base)

softib_program(ipoib
  cm.c connection.c groups.c host.c link.c main.c neighbours.c options.c peers.c port.c queue.c
  sa.c traffic.c)
target_link_libraries(softib-ipoib PRIVATE softib_ipoib_formats softib_ulp PkgConfig::MNL)
