find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# One archive for each folder, which links only what the folder may include.
function(ulna_part name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(ulna_${name} STATIC ${sources})
  target_link_libraries(ulna_${name} PUBLIC ${ARGN})
endfunction()

ulna_part(core core Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(ulna_core PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(ulna_core PRIVATE fmt::fmt-header-only)

# Its loops convert whole tensors of weights.
set_source_files_properties(core/convert.cpp PROPERTIES COMPILE_OPTIONS -O3)

ulna_part(ops ops ulna_core)
ulna_part(graph graph ulna_ops)

# Gives a part the header for each FlatBuffers schema in its folder.
find_program(FLATC flatc REQUIRED)
function(ulna_schemas name folder)
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(GLOB schemas CONFIGURE_DEPENDS ${folder}/*.fbs)
  foreach(schema ${schemas})
    cmake_path(GET schema STEM stem)
    add_custom_command(OUTPUT ${generated}/${folder}/${stem}_generated.h DEPENDS ${schema}
                       COMMAND ${FLATC} --cpp --scoped-enums -o ${generated}/${folder} ${schema})
    target_sources(ulna_${name} PRIVATE ${generated}/${folder}/${stem}_generated.h)
  endforeach()
  target_include_directories(ulna_${name} SYSTEM PRIVATE ${generated})
endfunction()

add_library(ulna_formats_common STATIC formats/common.cpp formats/slicing.cpp)
target_link_libraries(ulna_formats_common PUBLIC ulna_graph)
ulna_part(tflite formats/tflite ulna_formats_common)
ulna_schemas(tflite formats/tflite)
# Linked statically, to add no need at run time. A cross build seldom has them, and then reads no packed labels.
find_library(MINIZIP libminizip.a)
find_library(ZLIB libz.a)
if(MINIZIP AND ZLIB)
  target_compile_definitions(ulna_tflite PRIVATE ULNA_HAS_MINIZIP)
  target_link_libraries(ulna_tflite PRIVATE ${MINIZIP} ${ZLIB} -Wl,--exclude-libs,libminizip.a:libz.a)
else()
  message(WARNING "Without libminizip.a and libz.a, the labels packed into TFLite files are not read")
endif()
ulna_part(onnx formats/onnx ulna_formats_common)
target_compile_options(ulna_onnx PRIVATE $<$<CONFIG:Release>:-Os>)  # It runs once for each node, and builds faster so.
ulna_part(armnn formats/armnn ulna_formats_common)
ulna_schemas(armnn formats/armnn)
add_library(ulna_formats STATIC formats/import.cpp)
target_link_libraries(ulna_formats PUBLIC ulna_tflite ulna_onnx ulna_armnn)

ulna_part(optimize optimize ulna_graph)
ulna_part(runtime runtime ulna_graph)
ulna_part(reference backends/reference ulna_runtime)
add_subdirectory(backends/cpu)
ulna_part(api api ulna_cpu ulna_optimize ulna_formats)
set_source_files_properties(api/c_api.cpp PROPERTIES COMPILE_DEFINITIONS ULNA_VERSION="${PROJECT_VERSION}")
