cmake_minimum_required(VERSION 3.18)
file(STRINGS include/eaves.h version REGEX "#define EAVES_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(eaves VERSION ${version} LANGUAGES NONE)

option(EAVES_WERROR "Treat warnings as errors" OFF)
option(EAVES_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(EAVES_TESTS "Build the C tests" OFF)
option(EAVES_PYTHON "Build the Python extension" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

include(cmake/Dependencies.cmake)

# No NDEBUG: a compiler that goes on past a broken invariant gives wrong answers.
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_FLAGS_RELWITHDEBINFO "-O2 -g")
set(CMAKE_C_FLAGS_MINSIZEREL "-Os")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -ffp-contract=off)
if(CMAKE_C_COMPILER_ID STREQUAL "Clang")
  # Unlike gcc, it also objects to the short rows of tables with designated rows.
  add_compile_options(-Wno-missing-field-initializers)
endif()
if(EAVES_WERROR)
  add_compile_options(-Werror)
endif()
if(EAVES_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
  add_compile_definitions(EAVES_SANITIZE)
  # libFuzzer's counters cost the tests little, so one build serves both.
  if(CMAKE_C_COMPILER_ID STREQUAL "Clang")
    set(EAVES_FUZZ ON)
    add_compile_options(-fsanitize-coverage=inline-8bit-counters,pc-table)
  endif()
endif()

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")

set(generated "${PROJECT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")

file(GLOB_RECURSE schemas CONFIGURE_DEPENDS src/*.proto)
foreach(schema IN LISTS schemas)
  get_filename_component(name "${schema}" NAME_WE)
  get_filename_component(folder "${schema}" DIRECTORY)
  add_custom_command(
    OUTPUT "${generated}/${name}.pb-c.c" "${generated}/${name}.pb-c.h"
    COMMAND "${PROTOC_C}" "--c_out=${generated}" "--proto_path=${folder}" "${schema}"
    DEPENDS "${schema}"
    VERBATIM)
  list(APPEND library_sources "${generated}/${name}.pb-c.c")
endforeach()

file(GLOB_RECURSE all_sources CONFIGURE_DEPENDS src/*.[ch] src/*.in src/*.proto src/*.js
     src/*.css src/*.json src/*.cu)
add_custom_command(
  OUTPUT "${generated}/embedded.c"
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DOUTPUT=${generated}/embedded.c"
          -P "${PROJECT_SOURCE_DIR}/cmake/Embed.cmake"
  DEPENDS ${all_sources} cmake/Embed.cmake
  VERBATIM)

add_library(eaves_objects OBJECT ${library_sources} "${generated}/embedded.c")
target_include_directories(eaves_objects PUBLIC include src)
target_include_directories(eaves_objects SYSTEM PUBLIC "${generated}")
target_link_libraries(eaves_objects PUBLIC xxhash protobuf-c jansson zstd dw elf Threads::Threads m
                                           ${CMAKE_DL_LIBS})

# The whole library, internals included, for the command, the tests and the Python extension.
add_library(eaves_core STATIC)
target_link_libraries(eaves_core PUBLIC eaves_objects)

add_library(eaves_shared SHARED)
target_link_libraries(eaves_shared PRIVATE eaves_objects)
target_include_directories(eaves_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(eaves_shared PROPERTIES OUTPUT_NAME eaves EXPORT_NAME eaves
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_executable(eaves ${command_sources})
target_link_libraries(eaves PRIVATE eaves_core)

include(cmake/Install.cmake)

if(EAVES_TESTS)
  enable_testing()
  include(cmake/Tests.cmake)
endif()
if(EAVES_PYTHON)
  add_subdirectory(python)
endif()
