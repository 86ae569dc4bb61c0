find_package(CLI11 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET stb libjpeg libexif minizip)
find_path(SNDFILE_INCLUDE sndfile.h REQUIRED)
find_path(JPEG_CONFIG_INCLUDE jconfig.h REQUIRED)  # Debian has one for each architecture.

# Readers and writers of what goes into and comes out of a model, and the loops over pixels and samples.
file(GLOB file_sources CONFIGURE_DEPENDS files/*.cpp media/*.cpp)
list(REMOVE_ITEM file_sources ${ULNA_REPORT_SOURCES})
add_library(ulna_files STATIC ${file_sources})
target_include_directories(ulna_files PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} PRIVATE ${SNDFILE_INCLUDE} ${JPEG_CONFIG_INCLUDE})
target_link_libraries(ulna_files PUBLIC ulna_reports PRIVATE PkgConfig::codecs ${CMAKE_DL_LIBS})
set_source_files_properties(media/resample.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB sources CONFIGURE_DEPENDS *.cpp commands/*.cpp execute_network/*.cpp)
list(REMOVE_ITEM sources ${ULNA_REPORT_SOURCES})
add_executable(ulna_cli ${sources})
target_link_libraries(ulna_cli PRIVATE ulna ulna_files CLI11::CLI11)
target_compile_definitions(ulna_cli PRIVATE ULNA_VERSION="${PROJECT_VERSION}")
# None of this is hot, and optimizing its two header-only libraries would double the time to build it.
target_compile_options(ulna_cli PRIVATE -O0)
set_target_properties(ulna_cli PROPERTIES OUTPUT_NAME ulna RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Under this name the same program takes the flags of Arm NN's.
file(CREATE_LINK ulna ${PROJECT_BINARY_DIR}/ExecuteNetwork SYMBOLIC)

ulna_install_command(ulna_cli ExecuteNetwork)
