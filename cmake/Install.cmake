# What `cmake --install` puts under the prefix. Nothing installed names the prefix, so it can move.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS eaves COMPONENT native)
install(TARGETS eaves_shared EXPORT eaves COMPONENT native
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/ TYPE INCLUDE COMPONENT native)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/eaves")
install(EXPORT eaves FILE eavesConfig.cmake NAMESPACE eaves:: DESTINATION "${package_dir}"
        COMPONENT native)
write_basic_package_version_file(eavesConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/eavesConfigVersion.cmake" DESTINATION "${package_dir}"
        COMPONENT native)

file(RELATIVE_PATH headers_from_pc "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig"
     "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/eaves.pc.in eaves.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/eaves.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig"
        COMPONENT native)

# The command writes its own manual page and completions, so a cross build has none.
add_custom_target(eaves_manual ALL)
if(NOT CMAKE_CROSSCOMPILING)
  set(share "${PROJECT_BINARY_DIR}/share")
  function(print_to path)
    get_filename_component(folder "${share}/${path}" DIRECTORY)
    add_custom_command(
      OUTPUT "${share}/${path}"
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
      COMMAND eaves ${ARGN} > "${share}/${path}"
      DEPENDS eaves
      VERBATIM)
    target_sources(eaves_manual PRIVATE "${share}/${path}")
  endfunction()
  print_to(man/man1/eaves.1 manual)
  print_to(bash-completion/completions/eaves completion bash)
  print_to(zsh/site-functions/_eaves completion zsh)
  print_to(fish/vendor_completions.d/eaves.fish completion fish)
  install(DIRECTORY "${share}/" TYPE DATA COMPONENT native)
  if(SKBUILD)
    install(DIRECTORY "${share}" DESTINATION "${SKBUILD_DATA_DIR}" COMPONENT python)
  endif()
endif()
