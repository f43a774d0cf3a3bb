add_executable(engine_bench main.cc)
target_link_libraries(engine_bench PRIVATE ballast_engine)
