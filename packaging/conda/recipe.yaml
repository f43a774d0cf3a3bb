# scripts/package runs this recipe. It packs the programs of scripts/build, so the package holds
# what the tests ran, and pins each host library to the build that they were compiled against.
package:
  name: ballast
  version: ${{ env.get("BALLAST_VERSION") }}

build:
  number: 0
  script:
    env:
      CMAKE: ${{ env.get("BALLAST_CMAKE") }}
      CHECKOUT: ${{ env.get("BALLAST_CHECKOUT") }}
    content:
      - '"$CMAKE" --install "$CHECKOUT/build/release" --prefix "$PREFIX"'
      - cp "$CHECKOUT/LICENSE" .
  dynamic_linking:
    # A library that is linked and not listed below fails the build.
    overlinking_behavior: error
    missing_dso_allowlist:
      - ld-linux-x86-64.so.*
      - libc.so.*
      - libm.so.*
      - libdl.so.*
      - libpthread.so.*
      - librt.so.*

requirements:
  # Each brings its own range of compatible versions into the run requirements.
  host:
    - _openmp_mutex
    - fmt
    - libabseil
    - libgrpc
    - libhwy
    - libiconv
    - libprotobuf
    - libsentencepiece
    - libsqlite
    - libtorch
    - libutf8proc
    - libzip
    - openssl
    - pcre2
    - prometheus-cpp
    - spdlog
    - yaml-cpp
    - zlib
    - zstd
  run:
    - __glibc >=2.34
    - libgcc >=15
    - libstdcxx >=15
    - libtorch * cpu_mkl*
    - llvm-openmp

about:
  summary: Trains dense and Mixture-of-Experts language models
  license: Apache-2.0
  license_file: LICENSE
