# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# A toolchain file for Debian's cross compiler. CMAKE_SYSROOT names a folder with the arm64
# libraries, such as scripts/cross makes.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)

# A trial project shares this process's environment, and may not be told the sysroot.
get_property(in_trial GLOBAL PROPERTY IN_TRY_COMPILE)
if(NOT in_trial)
  set(ENV{PKG_CONFIG_SYSROOT_DIR} "${CMAKE_SYSROOT}")
  set(ENV{PKG_CONFIG_LIBDIR} "${CMAKE_SYSROOT}/usr/lib/aarch64-linux-gnu/pkgconfig")
  set(ENV{PKG_CONFIG_PATH} "")
endif()
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
