# The plug-in is built where Arm Compute Library is found. The header is one that came with 24.11.
find_path(ACL_INCLUDE arm_compute/runtime/experimental/operators/CpuSoftmax.h)
find_library(ACL_LIBRARY arm_compute)
if(NOT ULNA_ACL OR NOT ACL_INCLUDE OR NOT ACL_LIBRARY)
  return()
endif()

add_library(ulna_acl_translate STATIC translate.cpp)
target_include_directories(ulna_acl_translate SYSTEM PUBLIC ${ACL_INCLUDE})
# The library may need a newer C++ library than the compiler's own.
target_link_libraries(ulna_acl_translate PUBLIC ulna ${ACL_LIBRARY} -Wl,--allow-shlib-undefined)

ulna_plugin(acl acl.cpp functions.cpp layer.cpp)
target_link_libraries(ulna_acl PRIVATE ulna_acl_translate)
# These only set the library's functions up, and its headers are slow to optimize.
target_compile_options(ulna_acl PRIVATE -O1)
