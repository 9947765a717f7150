# Finds everything that the build needs, and names all that is missing in one message.

function(stop_for packages)
  message(FATAL_ERROR "Eaves needs these packages:${packages}\n"
                      "On Debian or Ubuntu:\n  sudo apt-get install${packages}\n")
endfunction()

include(CheckLanguage)
check_language(C)
if(NOT CMAKE_C_COMPILER)
  unset(CMAKE_C_COMPILER CACHE) # so that the next run looks again
  stop_for(" gcc libc6-dev")
endif()
enable_language(C)

set(missing_packages "")

# Defines the imported target `name`.
function(require_library name header package)
  find_path(${name}_INCLUDE_DIR "${header}")
  find_library(${name}_LIBRARY "${name}")
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(${name} UNKNOWN IMPORTED)
    set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${${name}_LIBRARY}"
                          INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  else()
    set(missing_packages "${missing_packages} ${package}" PARENT_SCOPE)
  endif()
endfunction()

find_package(Threads REQUIRED)
require_library(xxhash xxhash.h libxxhash-dev)
require_library(jansson jansson.h libjansson-dev)
require_library(zstd zstd.h libzstd-dev)
require_library(elf libelf.h libelf-dev)
require_library(dw elfutils/libdwfl.h libdw-dev)
require_library(protobuf-c protobuf-c/protobuf-c.h libprotobuf-c-dev)
if(EAVES_TESTS)
  require_library(cmocka cmocka.h libcmocka-dev)
endif()
find_program(PROTOC_C protoc-c)
if(NOT PROTOC_C)
  string(APPEND missing_packages " protobuf-c-compiler")
endif()
if(EAVES_PYTHON)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module NumPy)
  if(NOT Python_Development.Module_FOUND)
    string(APPEND missing_packages " python3-dev")
  elseif(NOT Python_NumPy_FOUND)
    message(FATAL_ERROR "Eaves needs NumPy:\n  ${Python_EXECUTABLE} -m pip install numpy\n")
  endif()
endif()

if(missing_packages)
  stop_for("${missing_packages}")
endif()
