# Run by cpack, on the files that it is about to pack.
set(folder ${CPACK_TEMPORARY_DIRECTORY}/usr/share/doc/ulna)
file(RENAME ${folder}/LICENSE ${folder}/copyright)
execute_process(COMMAND ${CMAKE_CURRENT_LIST_DIR}/copy-notices ${folder}/notices COMMAND_ERROR_IS_FATAL ANY)
