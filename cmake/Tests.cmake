# One cmocka program for each tests/c/FOLDER/test_NAME.c, built and run as FOLDER_test_NAME.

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
  if(test MATCHES "^cuda/")
    target_link_libraries(${name} PRIVATE sim_cuda)
    target_compile_definitions(${name} PRIVATE "SIM_LIBCUDA=\"$<TARGET_FILE:sim_cuda>\""
                               "SIM_LIBNVRTC=\"$<TARGET_FILE:sim_nvrtc>\"")
    add_dependencies(${name} sim_nvrtc)
  endif()
  add_test(NAME ${name} COMMAND ${name})
endforeach()
