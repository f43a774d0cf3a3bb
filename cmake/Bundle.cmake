# cmake -DTREE=installed-tree -DENVIRONMENT=conda-prefix -P Bundle.cmake
#
# Copies what the programs in TREE/bin load into TREE/lib, and makes them look only there.
# glibc stays the system's.
cmake_minimum_required(VERSION 3.28...4.3)

set(CMAKE_OBJDUMP "${ENVIRONMENT}/bin/x86_64-conda-linux-gnu-objdump")

file(GLOB programs "${TREE}/bin/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so")

# MKL opens the kernels for its CPU by name, so no program lists them.
file(GLOB kernels "${ENVIRONMENT}/lib/libmkl_*.so.*")
list(FILTER kernels INCLUDE REGEX "/libmkl_(def|mc|avx|vml_)[^/]*$")

# Links stay links: libgomp is one to libomp, and two copies would be two OpenMP runtimes.
file(COPY ${libraries} ${kernels} DESTINATION "${TREE}/lib" FOLLOW_SYMLINK_CHAIN
  NO_SOURCE_PERMISSIONS)

foreach(program IN LISTS programs)
  file(RPATH_SET FILE "${program}" NEW_RPATH "$ORIGIN/../lib")
endforeach()
