# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# What other projects build against: the headers, pkg-config files and a CMake package. All of it
# finds the installation from its own path. The manual and the completion are installed here too.
include(CMakePackageConfigHelpers)

# softib_public_library(TARGET NAME DESCRIPTION) installs TARGET as libsoftib-NAME, which
# pkg-config knows as softib-NAME and CMake as softib::NAME.
function(softib_public_library target name description)
  set(exports "${PROJECT_SOURCE_DIR}/cmake/exports.map")
  target_include_directories(${target} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>"
    "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports},-Bsymbolic-functions")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME softib-${name} EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION} SOVERSION 0 LINK_DEPENDS "${exports}" INSTALL_RPATH "$ORIGIN"
    LIBRARY_OUTPUT_DIRECTORY "${shared_out}")
  install(TARGETS ${target} EXPORT softib LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")

  file(RELATIVE_PATH include_from_pc "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
    "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/library.pc.in" softib-${name}.pc @ONLY)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/softib-${name}.pc"
    DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endfunction()

install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/softib" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}"
  FILES_MATCHING PATTERN "*.h")

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/softib")
install(EXPORT softib NAMESPACE softib:: FILE softib-targets.cmake DESTINATION "${package_dir}")
write_basic_package_version_file(softib-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_SOURCE_DIR}/cmake/softib-config.cmake"
  "${PROJECT_BINARY_DIR}/softib-config-version.cmake" DESTINATION "${package_dir}")

install(FILES README.md COPYING.md COPYING.BSD-2-Clause COPYING.GPL-2.0 TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN CMakeLists.txt EXCLUDE)
install(FILES src/cli/completion.bash RENAME softib
  DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
