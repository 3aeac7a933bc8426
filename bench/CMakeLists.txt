# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
add_executable(ulp_perf ulp_perf.c)
target_include_directories(ulp_perf PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(ulp_perf PRIVATE softib-ulp)

add_executable(verbs_perf verbs_perf.c)
target_include_directories(verbs_perf PRIVATE "${PROJECT_SOURCE_DIR}/src")
target_link_libraries(verbs_perf PRIVATE PkgConfig::IBVERBS)

add_executable(vm_perf vm_perf.c)
target_include_directories(vm_perf PRIVATE "${PROJECT_SOURCE_DIR}/src")

# Only the MPI row and the tests need Open MPI.
pkg_check_modules(OMPI IMPORTED_TARGET GLOBAL ompi-c)
if(OMPI_FOUND)
  add_executable(mpi_perf mpi_perf.c)
  target_link_libraries(mpi_perf PRIVATE PkgConfig::OMPI)
endif()
