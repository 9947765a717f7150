# Builds classify.c against an installed Eaves.
cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

find_package(eaves 0.1 REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE eaves::eaves)
