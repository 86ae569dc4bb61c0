# Writes the linker's list of what the shared library exports: the C API, and the classes and functions that the public
# headers declare. Each of those starts a line there.

# What ulna's own binaries need besides. These get the symbol version ULNA_PRIVATE, and may change in any release.
# If one of those binaries has an undefined reference to ulna::NAME, add NAME here.
set(private_names
    # The command and the Python module
    MappedFile allocate character_size find_tensor formula_of import_file load onnx::parse_model own_folder printable
    resolve_thread_count split_list supported_operators tflite::Declared tflite::File without_mark write_whole
    # The delegate
    assign import_tflite make_backends offer_log_callback to_dot
    # The plug-ins
    Fusion call_in_forked_child environment infer_types ops::axis_mask ops::distinct_axes ops::with_masked run_copy
    simplified
    # The tests that load plug-ins
    Graph ReferenceBackend binary cast concat cpu::instruction_sets encode integers ops::If optimize reshape subgraphs
    transpose unary)

# Appends the patterns for NAME, or for NAMESPACE::NAME, as the C++ ABI spells it within namespace ulna.
function(ulna_add_patterns list name)
  string(REPLACE :: ";" words ${name})
  set(mangled 4ulna)
  foreach(word ${words})
    string(LENGTH ${word} length)
    string(APPEND mangled ${length}${word})
  endforeach()
  set(${list} ${${list}} _ZN${mangled}* _ZNK${mangled}* _ZT[ISV]N${mangled}* PARENT_SCOPE)
endfunction()

function(ulna_write_exports file)
  set(public ulna_*)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.h)
  list(FILTER headers EXCLUDE REGEX /ulna.h$)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${headers})
  foreach(header ${headers})
    file(READ ${header} text)
    string(REGEX MATCH "\nnamespace (ulna::)?(detail|layers|ops) " _ "${text}")
    set(namespace ${CMAKE_MATCH_2})
    string(REGEX MATCHALL "\n[a-zA-Z][^\n(;[]*[(]?" lines "${text}")
    foreach(line ${lines})
      if(line MATCHES "^\n(class|struct) ([A-Za-z0-9]+) .*{| ([a-z_0-9]+)[(]$")
        set(name ${CMAKE_MATCH_2}${CMAKE_MATCH_3})
        ulna_add_patterns(public ${name})
        ulna_add_patterns(public ${namespace}::${name})
      endif()
    endforeach()
  endforeach()
  foreach(name ${private_names})
    ulna_add_patterns(private ${name})
  endforeach()

  list(REMOVE_DUPLICATES public)
  list(JOIN public ";\n" public)
  list(JOIN private ";\n" private)
  file(CONFIGURE OUTPUT ${file} @ONLY
       CONTENT "ULNA_PRIVATE { global:\n@private@;\n};\nULNA { global:\n@public@;\nlocal: *;\n};\n")
endfunction()
