# How a source folder becomes a target. cmake/Folders.cmake lists the folders.

add_library(ballast_options INTERFACE)
target_include_directories(ballast_options INTERFACE "${PROJECT_SOURCE_DIR}")
set(ballast_host_options
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  # The compiler must not fuse a multiply and an add in one code path and not in its twin.
  -ffp-contract=off)
target_compile_options(ballast_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:${ballast_host_options}>")

# Each line is a folder, and then the folders that it uses. scripts/lint checks includes by it.
set(ballast_uses_file "${PROJECT_BINARY_DIR}/folder_uses.txt")
file(WRITE "${ballast_uses_file}" "")

# The target of worker/trainer/optim is worker_trainer_optim.
function(ballast_target_of folder result)
  string(REPLACE "/" "_" target "${folder}")
  set(${result} ${target} PARENT_SCOPE)
endfunction()

# ballast_folder(folder [USES folder...] [PUBLIC library...] [PRIVATE library...]
#                [EXCEPT file...] [GENERATED file...] [HEADERS set] [SEPARATE])
#
# Makes a library of the folder's own .cc files, less main.cc and those after EXCEPT. Its code may
# include only the folders after USES, which must be defined already, and what those use.
#
# The files are compiled as one translation unit unless SEPARATE is given, because most of a file's
# time goes into the libraries' headers. HEADERS names a set of cmake/Precompile.cmake.
function(ballast_folder folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SEPARATE" "HEADERS" "USES;PUBLIC;PRIVATE;EXCEPT;GENERATED")
  ballast_target_of(${folder} target)
  foreach(used IN LISTS arg_USES)
    ballast_target_of(${used} library)
    if(NOT TARGET ${library})
      message(FATAL_ERROR "${folder} uses ${used}, which is not below it in cmake/Folders.cmake.")
    endif()
    list(APPEND arg_PUBLIC ${library})
  endforeach()
  list(JOIN arg_USES " " uses)
  file(APPEND "${ballast_uses_file}" "${folder} ${uses}\n")

  file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cc")
  foreach(name main.cc ${arg_EXCEPT})
    list(REMOVE_ITEM sources "${PROJECT_SOURCE_DIR}/${folder}/${name}")
  endforeach()
  if(NOT sources)
    add_library(${target} INTERFACE)
    target_link_libraries(${target} INTERFACE ballast_options ${arg_PUBLIC})
    return()
  endif()
  add_library(${target} STATIC ${sources} ${arg_GENERATED})
  target_link_libraries(${target} PUBLIC ballast_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(NOT arg_SEPARATE)
    ballast_merge_sources(${target})
  endif()
  if(arg_HEADERS)
    target_precompile_headers(${target} REUSE_FROM ${arg_HEADERS}_headers)
  endif()
endfunction()

function(ballast_merge_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${BALLAST_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  # gcc takes a merged file for a header, in which a member of a file-local type would be a fault.
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>")
endfunction()
