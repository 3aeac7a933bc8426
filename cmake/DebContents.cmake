# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# cpack runs this on the files that it is about to pack, for what Debian's policy asks of them.
set(share "${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share")

file(GLOB pages "${share}/man/man*/*")
if(NOT pages)
  message(FATAL_ERROR "The package needs the manual pages: install scdoc, and configure again")
endif()
execute_process(COMMAND gzip -9n ${pages} COMMAND_ERROR_IS_FATAL ANY)

file(READ "${share}/doc/softib/COPYING.md" terms)
file(READ "${share}/doc/softib/COPYING.BSD-2-Clause" bsd)
file(WRITE "${share}/doc/softib/copyright" "${terms}\n${bsd}")
