# One cmocka program for each tests/c/FOLDER/test_NAME.c, built and run as FOLDER_test_NAME, with
# underscores for slashes. One with `cuda` in its path gets the simulated GPU.

set(test_root "${PROJECT_SOURCE_DIR}/tests/c")

include(cmake/Simulator.cmake)

file(GLOB support_sources CONFIGURE_DEPENDS "${test_root}/support/*.c")
list(FILTER support_sources EXCLUDE REGEX "/test_[^/]*$")
if(support_sources)
  add_library(test_support STATIC ${support_sources})
  target_include_directories(test_support PRIVATE "${test_root}")
  target_link_libraries(test_support PUBLIC eaves_core cmocka)
  set(support test_support)
endif()

file(GLOB_RECURSE tests CONFIGURE_DEPENDS RELATIVE "${test_root}" "${test_root}/test_*.c")
foreach(test IN LISTS tests)
  string(REGEX REPLACE "\\.c$" "" name "${test}")
  string(REPLACE "/" "_" name "${name}")
  add_executable(${name} "${test_root}/${test}")
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
  target_include_directories(${name} PRIVATE "${test_root}")
  target_link_libraries(${name} PRIVATE ${support} eaves_core cmocka)
  if(test MATCHES "cuda")
    target_link_libraries(${name} PRIVATE sim_cuda)
    target_compile_definitions(${name} PRIVATE "SIM_LIBCUDA=\"$<TARGET_FILE:sim_cuda>\""
                               "SIM_LIBNVRTC=\"$<TARGET_FILE:sim_nvrtc>\"")
    add_dependencies(${name} sim_nvrtc)
  endif()
  add_test(NAME ${name} COMMAND ${name})
endforeach()

# The libFuzzer targets, which tests/fuzz/run.py runs. Every build has their objects, for the linter.
function(add_fuzzer name)
  list(TRANSFORM ARGN PREPEND "${PROJECT_SOURCE_DIR}/tests/fuzz/")
  if(EAVES_FUZZ)
    add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    # The mutators' own branches are no progress.
    target_compile_options(fuzz_${name} PRIVATE -fno-sanitize-coverage=inline-8bit-counters,pc-table)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${ARGN})
  endif()
  target_include_directories(fuzz_${name} PRIVATE "${test_root}")
  target_link_libraries(fuzz_${name} PRIVATE eaves_core)
endfunction()

add_fuzzer(onnx onnx.c onnx_mutator.c compile.c)
add_fuzzer(text text.c compile.c)
add_fuzzer(tensor tensor.c)
add_fuzzer(trace trace.c)
