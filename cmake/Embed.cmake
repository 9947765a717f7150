# Writes OUTPUT, which defines what src/base/embedded.h declares, from the sources under ROOT.

function(read_as_literal path result)
  file(READ "${path}" bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(${result} "\"${bytes}\"" PARENT_SCOPE)
endfunction()

set(code "// Written by cmake/Embed.cmake.\n#include \"base/embedded.h\"\n")

file(GLOB pasted "${ROOT}/src/runtime/*.[ch]" "${ROOT}/src/engine/artifact/templates/*.in")
foreach(path IN LISTS pasted)
  get_filename_component(name "${path}" NAME)
  string(MAKE_C_IDENTIFIER "${name}" name)
  read_as_literal("${path}" bytes)
  string(APPEND code "const char embedded_${name}[] = ${bytes};\n")
endforeach()

file(GLOB_RECURSE assets RELATIVE "${ROOT}/src" "${ROOT}/src/*.js" "${ROOT}/src/*.css"
     "${ROOT}/src/*.json" "${ROOT}/src/*.cu")
string(APPEND code "const Asset embedded_assets[] = {\n")
foreach(path IN LISTS assets)
  read_as_literal("${ROOT}/src/${path}" bytes)
  string(APPEND code "{\"${path}\", ${bytes}},\n")
endforeach()
string(APPEND code "{0}};\n")

file(GLOB_RECURSE sources "${ROOT}/src/*.[ch]" "${ROOT}/src/*.in" "${ROOT}/src/*.proto")
set(hashes "")
foreach(path IN LISTS sources)
  file(SHA256 "${path}" hash)
  string(APPEND hashes "${hash}")
endforeach()
string(SHA256 hash "${hashes}")
string(APPEND code "const char embedded_source_hash[] = \"${hash}\";\n")

file(WRITE "${OUTPUT}" "${code}")
