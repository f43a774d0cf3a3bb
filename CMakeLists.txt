cmake_minimum_required(VERSION 3.28)
project(Ballast VERSION 0.1.0 LANGUAGES C CXX)

option(BALLAST_BUILD_TESTS "Define the test programs" ON)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_package(Threads REQUIRED)
# Protobuf comes first and in CONFIG mode: gRPC and Torch would each find it another way.
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(httplib CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Torch CONFIG REQUIRED)

include(cmake/Targets.cmake)

foreach(folder proto common layout placement features formats server worker/agent worker/trainer cli)
  add_subdirectory(${folder})
endforeach()

include(cmake/Install.cmake)

if(BALLAST_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
