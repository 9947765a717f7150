# The simulated GPU in tests/gpu: gpu/libsim_cuda.so and gpu/libsim_nvrtc.so in the build folder.

set(simulator "${PROJECT_SOURCE_DIR}/tests/gpu")
file(GLOB simulator_sources CONFIGURE_DEPENDS "${simulator}/*.c")
list(FILTER simulator_sources EXCLUDE REGEX "/nvrtc\\.c$")

add_library(sim_cuda SHARED ${simulator_sources})
target_link_libraries(sim_cuda PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
target_include_directories(sim_cuda INTERFACE "${PROJECT_SOURCE_DIR}/tests")

add_library(sim_nvrtc SHARED "${simulator}/nvrtc.c")
target_link_libraries(sim_nvrtc PRIVATE xxhash)
target_compile_definitions(sim_nvrtc PRIVATE "SIM_SOURCES=\"${simulator}\""
                           "SIM_CACHE=\"${PROJECT_BINARY_DIR}/gpu/kernels\""
                           "SIM_LIBCUDA=\"$<TARGET_FILE:sim_cuda>\"")
add_dependencies(sim_nvrtc sim_cuda)

# These options replace the project's. The sanitizers cannot follow its fibers, and it has a part in
# every load and store of a kernel, so it must be quick in every kind of build.
set(simulator_options -O3 -ffp-contract=off -Wall -Wextra -Wshadow
                      $<$<BOOL:${EAVES_WERROR}>:-Werror>)
set_target_properties(sim_cuda sim_nvrtc PROPERTIES
                      COMPILE_OPTIONS "${simulator_options}" LINK_OPTIONS ""
                      INCLUDE_DIRECTORIES "${PROJECT_SOURCE_DIR}/src" LIBRARY_OUTPUT_DIRECTORY gpu)
