find_package(GTest REQUIRED)

# One program for each folder. It links the shared library only if it needs plug-ins, or nothing but the public API.
function(ulna_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${folder}_test ${sources})
  target_include_directories(${folder}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${folder}_test PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
  # Optimizing test bodies costs more time than it saves.
  target_compile_options(${folder}_test PRIVATE -O0)
  add_test(NAME ${folder} COMMAND ${folder}_test)
endfunction()

ulna_tests(core ulna_core)
ulna_tests(backends ulna_api)
ulna_tests(api ulna)
add_subdirectory(plugins)

add_library(test_support STATIC support/cases.cpp support/tensors.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}
                           PRIVATE $<TARGET_PROPERTY:ulna,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(test_support PUBLIC GTest::gtest)
target_compile_options(test_support PRIVATE -O0)
ulna_tests(ops test_support ulna)
ulna_tests(builder test_support ulna)
ulna_tests(graph test_support ulna_api)
ulna_tests(runtime test_support ulna_api)
ulna_tests(optimize ulna_api)
target_compile_definitions(optimize_test PRIVATE ULNA_SHARED="${PROJECT_SOURCE_DIR}/../shared")
# It replaces malloc, so it can't run under a sanitizer.
ulna_tests(real_time test_support ulna)
target_compile_definitions(real_time_test PRIVATE ULNA_SHARED="${PROJECT_SOURCE_DIR}/../shared"
                           ULNA_DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")

if(TARGET ulna_opencl)
  add_subdirectory(opencl)
endif()

if(TARGET ulna_acl)
  ulna_tests(acl test_support ulna_acl_translate)
  target_sources(acl_test PRIVATE backends/cpu/trial.cpp)
  add_dependencies(acl_test ulna_acl)
  add_executable(warm_run EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/arm/warm_run.cpp)
  target_link_libraries(warm_run PRIVATE ulna)
  set_target_properties(warm_run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endif()
