# Also a project of its own, once ulna is installed: cmake -S examples -B build-examples
cmake_minimum_required(VERSION 3.25)
project(examples LANGUAGES C CXX)
if(NOT TARGET ulna::ulna)
  find_package(ulna 0.1 REQUIRED)
  enable_testing()
endif()

# Builds a program, and checks what it prints.
function(example name source library output)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${library})
  add_test(NAME example_${name} COMMAND ${name} ${ARGN})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION ${output})
endfunction()

set(digits ${CMAKE_CURRENT_SOURCE_DIR}/digits/digits.onnx)
example(classify classify.cpp ulna::ulna "this is a 1" ${digits})
example(classify_c classify.c ulna::ulna "this is a 1" ${digits})
example(classify_static classify.c ulna::static "this is a 1" ${digits})
example(builder builder.cpp ulna::ulna "0 1 1 0")

add_subdirectory(plugin)
