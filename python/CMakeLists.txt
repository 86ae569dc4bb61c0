find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(ulna_python NOSTRIP NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(ulna_python PRIVATE ulna ulna_tflite_schema Python::NumPy)
target_compile_definitions(ulna_python PRIVATE ULNA_VERSION="${PROJECT_VERSION}")
set_target_properties(ulna_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ulna INSTALL_RPATH $ORIGIN)
ulna_install_in_wheel(ulna_python "")

# Links to the sources make this folder of the build tree a place to import from.
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ulna/*)
list(FILTER package_files EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/ulna)
foreach(name IN LISTS package_files)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${name} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
