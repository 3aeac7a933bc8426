# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

function(softib_unit name)
  add_executable(test_${name} ${name}.c)
  target_link_libraries(test_${name} PRIVATE PkgConfig::CMOCKA ${ARGN})
endfunction()

softib_unit(cm softib_cm)
softib_unit(iov softib_base)
softib_unit(memory softib_hca)
softib_unit(routes softib_mgmt)
softib_unit(topology softib_fabric)
softib_unit(timer softib_base)
softib_unit(mad softib_mad)
softib_unit(agents softib_mgmt)
softib_unit(credits softib_ulp)
softib_unit(engine softib_engine)
softib_unit(packet softib_icrc)
