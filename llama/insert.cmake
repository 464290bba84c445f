# A hook inserts a line into a copy of one of llama.cpp's files, which is compiled in that file's place. The line only
# calls a file of ours, so a change to that file compiles nothing of llama.cpp again.
#
#   insert_into(FILE TARGETS target... AFTER regex TIMES count TEXT line CALLS our_file)
#
# FILE is relative to llama.cpp's folder. The build stops unless the regex matches it exactly TIMES times.
function(insert_into file)
  cmake_parse_arguments(PARSE_ARGV 1 hook "" "AFTER;TIMES;TEXT;CALLS" "TARGETS")
  set(original ${LLAMA_SOURCE}/${file})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/hooked/${file})
  get_property(text GLOBAL PROPERTY "hooked ${file}")
  if(NOT text AND EXISTS ${original})
    file(READ ${original} text)
  endif()
  string(REGEX REPLACE "${hook_AFTER}" "@HOOK@" marked "${text}")
  string(REGEX MATCHALL "@HOOK@" found "${marked}")
  list(LENGTH found n_found)
  if(NOT n_found EQUAL hook_TIMES)
    message(FATAL_ERROR "The hook ${CMAKE_CURRENT_LIST_FILE} no longer applies: ${file} has ${n_found} places "
                        "that match '${hook_AFTER}', and it expects ${hook_TIMES}.")
  endif()
  string(REGEX REPLACE "${hook_AFTER}" "\\0 ${hook_TEXT}" text "${text}")
  set_property(GLOBAL PROPERTY "hooked ${file}" "${text}")
  file(WRITE ${copy}.new "${text}")
  # A file may have several hooks, and is compiled again only if it differs after the last.
  cmake_language(EVAL CODE "cmake_language(DEFER CALL file COPY_FILE [[${copy}.new]] [[${copy}]] ONLY_IF_DIFFERENT)")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${original})

  cmake_path(GET original PARENT_PATH folder)
  foreach(target ${hook_TARGETS})
    target_sources(${target} PRIVATE ${copy} ${hook_CALLS})
    set_source_files_properties(${original} TARGET_DIRECTORY ${target} PROPERTIES HEADER_FILE_ONLY ON)
    set_source_files_properties(${copy} ${hook_CALLS} TARGET_DIRECTORY ${target} PROPERTIES
                                INCLUDE_DIRECTORIES ${folder} SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()
