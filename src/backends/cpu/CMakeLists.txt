find_path(HIGHWAY_INCLUDE hwy/highway.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ulna_cpu STATIC ${sources})
target_link_libraries(ulna_cpu PUBLIC ulna_reference)
target_compile_options(ulna_cpu PRIVATE -O3)

# Compiles sources for one instruction set, into a namespace of that name.
function(ulna_set name target sources)
  add_library(ulna_${name} OBJECT ${sources})
  target_link_libraries(ulna_${name} PRIVATE ulna_core)
  target_include_directories(ulna_${name} SYSTEM PRIVATE ${HIGHWAY_INCLUDE})
  target_compile_definitions(ulna_${name} PRIVATE ULNA_SET=${name} ULNA_HWY_TARGET=${target} HWY_COMPILE_ONLY_STATIC
                                                  HWY_DISABLE_PCLMUL_AES HWY_IS_DEBUG_BUILD=0)
  target_compile_options(ulna_${name} PRIVATE -O2 -fno-strict-aliasing -fno-stack-protector ${ARGN})
  target_sources(ulna_cpu PRIVATE $<TARGET_OBJECTS:ulna_${name}>)
endfunction()

file(GLOB routines CONFIGURE_DEPENDS vector/*.cpp)
# Without this, GCC leaves the steps of independent vectors one after another, and the CPU can't look far enough ahead.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set_source_files_properties(vector/elements.cpp vector/rows.cpp vector/columns.cpp
                              PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure")
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  list(TRANSFORM routines REPLACE vector/tiles.cpp arm/tiles.cpp)
  # Scheduling before registers are allocated makes g++ spill the sums.
  # Highway asks for `crypto`, but nothing here uses those instructions, so cores without them run it too.
  ulna_set(neon HWY_NEON "${routines}" -fno-schedule-insns -march=armv8-a+crypto)
  ulna_set(dotprod HWY_NEON "arm/dot_tile.cpp;arm/depthwise_row.cpp" -fno-schedule-insns -march=armv8.2-a+crypto+dotprod)
  ulna_set(i8mm HWY_NEON arm/matrix_tile.cpp -fno-schedule-insns -march=armv8.2-a+crypto+i8mm+bf16)
  target_sources(ulna_cpu PRIVATE arm/depthwise.cpp)
  return()
endif()
target_sources(ulna_cpu PRIVATE x86/depthwise.cpp)
ulna_set(baseline HWY_SSE4 "${routines}" -march=x86-64-v2)
ulna_set(avx2 HWY_AVX2 "${routines}" -march=x86-64-v3 -mtune=haswell)
ulna_set(avx512 HWY_AVX3 "${routines}" -march=x86-64-v4 -mtune=skylake-avx512)
set(extensions x86/dot_tiles.cpp x86/depthwise_row.cpp x86/paired_tile.cpp x86/amx_tile.cpp)
ulna_set(vnni_model HWY_SSE4 "${extensions}" -march=x86-64-v2)
ulna_set(avx_vnni HWY_AVX2 "x86/dot_tiles.cpp;x86/depthwise_row.cpp"
         -march=x86-64-v3 -mtune=haswell -mavxvnni)
ulna_set(avx512_vnni HWY_AVX3 "${extensions}" -march=x86-64-v4
         -mtune=skylake-avx512 -mavx512vnni -mamx-tile -mamx-int8)
