# The library. The command, the Python module, programs and plug-ins all link the one shared copy, so they share one
# registry, one thread pool and one log.
include(${CMAKE_CURRENT_LIST_DIR}/Exports.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/Install.cmake)

add_library(ulna SHARED)
add_library(ulna::ulna ALIAS ulna)
# These go in whole, since a caller or a plug-in may need what the library itself does not.
foreach(part core ops graph runtime api)
  target_sources(ulna PRIVATE $<TARGET_OBJECTS:ulna_${part}>)
endforeach()
target_link_libraries(ulna PRIVATE $<BUILD_INTERFACE:ulna_api>)
set(exports ${PROJECT_BINARY_DIR}/exports.map)
ulna_write_exports(${exports})
# Calls within the library are bound when it is linked, and not each time it starts.
target_link_options(ulna PRIVATE LINKER:-Bsymbolic-functions,-O1,--version-script=${exports})
set_target_properties(ulna PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LINK_DEPENDS ${exports})

# The same objects as one archive.
add_library(ulna_static STATIC)
add_library(ulna::static ALIAS ulna_static)
foreach(folder src src/backends/cpu)
  get_directory_property(parts DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} BUILDSYSTEM_TARGETS)
  foreach(part ${parts})
    target_sources(ulna_static PRIVATE $<TARGET_OBJECTS:${part}>)
  endforeach()
endforeach()
set(static_needs stdc++ m pthread dl)
if(MINIZIP AND ZLIB)
  list(PREPEND static_needs minizip z)
endif()
target_link_libraries(ulna_static INTERFACE ${static_needs})
set_target_properties(ulna_static PROPERTIES OUTPUT_NAME ulna EXPORT_NAME static LINKER_LANGUAGE CXX
                                             ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

foreach(library ulna ulna_static)
  target_compile_features(${library} INTERFACE cxx_std_20)
  target_include_directories(${library} INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
                             "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include;${PROJECT_SOURCE_DIR}/src>")
endforeach()
ulna_install_libraries(${static_needs})

# One of ulna's own plug-ins, as the target ulna_NAME. It lies where the library finds it by its name alone.
function(ulna_plugin name)
  add_library(ulna_${name} MODULE ${ARGN})
  target_link_libraries(ulna_${name} PRIVATE ulna)
  target_link_options(ulna_${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(ulna_${name} PROPERTIES PREFIX "" OUTPUT_NAME ulna_${name}_backend
                                                LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/ulna-backends)
  ulna_install_module(ulna_${name} ulna-backends)
endfunction()
