# One build installs in two ways. `cmake --install` fills a prefix. With `--component wheel`, it puts the same files into
# the Python package's folder instead. The target ulna_installed builds just what they need.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_custom_target(ulna_installed)

function(ulna_install_in_wheel target folder)
  install(TARGETS ${target} RUNTIME DESTINATION ulna/${folder} COMPONENT wheel EXCLUDE_FROM_ALL
                            LIBRARY DESTINATION ulna/${folder} COMPONENT wheel EXCLUDE_FROM_ALL NAMELINK_SKIP)
  add_dependencies(ulna_installed ${target})
endfunction()

# A shared object, in `folder` beside the library.
function(ulna_install_module target folder)
  file(RELATIVE_PATH to_library /${folder} /)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
  ulna_install_in_wheel(${target} "${folder}")
endfunction()

# The command, and its other names. In a wheel it lies beside the library, and a script for each name starts it.
function(ulna_install_command target)
  file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_library}")
  install(TARGETS ${target})
  foreach(name ${ARGN})
    install(FILES ${PROJECT_BINARY_DIR}/${name} TYPE BIN)
  endforeach()

  ulna_install_in_wheel(${target} "")
  if(NOT SKBUILD)
    set(SKBUILD_SCRIPTS_DIR ulna-${PROJECT_VERSION}.data/scripts)
  endif()
  foreach(name ulna ${ARGN})
    install(PROGRAMS ${PROJECT_SOURCE_DIR}/python/launcher RENAME ${name} DESTINATION ${SKBUILD_SCRIPTS_DIR}
            COMPONENT wheel EXCLUDE_FROM_ALL)
  endforeach()
endfunction()

# With their headers, and what CMake and pkg-config find them by. The arguments are what the static one links.
function(ulna_install_libraries)
  install(TARGETS ulna ulna_static EXPORT ulna)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
  ulna_install_in_wheel(ulna "")
  add_dependencies(ulna_installed ulna_static)

  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/ulna)
  write_basic_package_version_file(ulnaConfigVersion.cmake COMPATIBILITY SameMinorVersion)
  install(EXPORT ulna NAMESPACE ulna:: FILE ulnaConfig.cmake DESTINATION ${package_folder})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ulnaConfigVersion.cmake DESTINATION ${package_folder})

  # The paths are relative, since the prefix may be chosen only at the install.
  file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  list(JOIN ARGN " -l" static_needs)
  configure_file(${PROJECT_SOURCE_DIR}/cmake/ulna.pc.in ulna.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ulna.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE ${PROJECT_SOURCE_DIR}/README.md TYPE DOC)
endfunction()
