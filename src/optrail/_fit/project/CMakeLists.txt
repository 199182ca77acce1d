# Written by optrail. The library ${name}, behind ${name}.h. Its README says how to add it.
cmake_minimum_required(VERSION 3.16)
include_guard(GLOBAL)
if(NOT DEFINED PROJECT_NAME)
  project(${name} C)
endif()
enable_language(${language})

add_library(${name} STATIC${sources})
target_include_directories(${name} PUBLIC "$${CMAKE_CURRENT_LIST_DIR}")
# The reported figures are for this level, so every build keeps it. A file's options come
# after all others on the command line, such as Zephyr's -Os, and the last level counts.
set_property(SOURCE${sources}
  APPEND PROPERTY COMPILE_OPTIONS $$<$$<${language}_COMPILER_ID:GNU,Clang,AppleClang,ARMClang>:-${level}>)
if(TARGET zephyr_interface)
  target_link_libraries(${name} PRIVATE zephyr_interface)
  add_dependencies(${name} zephyr_generated_headers)
endif()
${closing}
# The other models in this folder.
string(REGEX REPLACE "[][*?]" "[\\0]" optrail_folder "$${CMAKE_CURRENT_LIST_DIR}")
file(GLOB optrail_models "$${optrail_folder}/*.optrail.cmake")
foreach(optrail_model IN LISTS optrail_models)
  include("$${optrail_model}")
endforeach()
