# It lies beside the library, where ulna.delegate_path() finds it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ulna_delegate MODULE ${sources})
target_link_libraries(ulna_delegate PRIVATE ulna_reports ulna_tflite_schema)
# It stays loaded, since the library's threads and its log callback outlive any interpreter.
target_link_options(ulna_delegate PRIVATE LINKER:--no-undefined,--exclude-libs=ALL,-z,nodelete)
# The library does the work, so this is built for size.
target_compile_options(ulna_delegate PRIVATE $<$<CONFIG:Release>:-Os>)
set_target_properties(ulna_delegate PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                               LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
ulna_install_module(ulna_delegate "")
