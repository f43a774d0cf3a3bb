# What building and testing Ballast needs. scripts/build creates it.
name: ballast
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx=15
  - cmake>=3.28
  - ninja
  - ccache
  - mold
  # Libraries
  - libtorch=2.14.*=cpu_mkl*
  - libgrpc=1.83
  - libprotobuf=7.35
  - libabseil
  - spdlog=1.17
  - prometheus-cpp=1.3
  - cpp-httplib=0.43
  - yaml-cpp=0.8
  - nlohmann_json=3
  - libsqlite=3
  - libhwy=1.4
  - zlib
  - libzip=1
  - libiconv
  - libsentencepiece=0.2
  - pcre2=10
  - libutf8proc=2
  # Tests
  - gtest=1.18
  - python>=3.12
  - grpcurl
  - prometheus
