# The module that reads Parquet, in lib/ballast-arrow with Arrow's two libraries. BALLAST_ARROW is
# the folder of the pyarrow wheel, which has them and their headers. Without it there is no module.

set(arrow_folder "${PROJECT_BINARY_DIR}/lib/ballast-arrow")
file(GLOB arrow_libraries "${BALLAST_ARROW}/libarrow.so.*" "${BALLAST_ARROW}/libparquet.so.*")
file(GLOB arrow_licences "${BALLAST_ARROW}-*.dist-info/licenses/*.txt")
if(NOT arrow_libraries OR NOT arrow_licences)
  message(FATAL_ERROR "${BALLAST_ARROW} is not the folder of a pyarrow wheel.")
endif()
file(COPY ${arrow_libraries} ${arrow_licences} DESTINATION "${arrow_folder}")

file(GLOB arrow_sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/formats/arrow/*.cc")
add_library(ballast_arrow MODULE ${arrow_sources})
target_include_directories(ballast_arrow SYSTEM PRIVATE "${BALLAST_ARROW}/include")
target_link_libraries(ballast_arrow PRIVATE ballast_options ${arrow_libraries})
set_target_properties(ballast_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${arrow_folder}"
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
ballast_merge_sources(ballast_arrow)
add_dependencies(ballast ballast_arrow)
file(APPEND "${ballast_uses_file}" "formats/arrow formats/files\n")

install(DIRECTORY "${arrow_folder}" DESTINATION lib)
