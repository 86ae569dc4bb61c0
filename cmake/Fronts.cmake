# What the command, the Python module and the delegate share beyond the library.

add_library(ulna_tflite_schema INTERFACE)
target_include_directories(ulna_tflite_schema SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/src/generated)
add_dependencies(ulna_tflite_schema ulna_tflite)

# The delegate prints Arm NN's reports just as ExecuteNetwork does.
if(ULNA_COMMAND OR ULNA_DELEGATE)
  find_package(nlohmann_json REQUIRED)
  set(json_sources ${PROJECT_SOURCE_DIR}/cli/report.cpp ${PROJECT_SOURCE_DIR}/cli/execute_network/formats.cpp)
  set(ULNA_REPORT_SOURCES ${json_sources} ${PROJECT_SOURCE_DIR}/cli/media/findings.cpp)
  add_library(ulna_reports STATIC ${ULNA_REPORT_SOURCES})
  target_include_directories(ulna_reports PUBLIC ${PROJECT_SOURCE_DIR}/cli)
  target_link_libraries(ulna_reports PUBLIC ulna nlohmann_json::nlohmann_json)
  set_source_files_properties(${json_sources} PROPERTIES COMPILE_OPTIONS -O0)  # As the command is.
endif()
