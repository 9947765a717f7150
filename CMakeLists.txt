cmake_minimum_required(VERSION 3.18)
project(eaves VERSION 0.1.0 LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -ffp-contract=off)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(eaves_core OBJECT ${library_sources})
target_include_directories(eaves_core PUBLIC include src)
