# cmake -DTREE=installed-tree -DENVIRONMENT=conda-prefix [-DTORCH_WHEEL=folder [-DLEAVE_WHEEL=ON]]
#       -P Bundle.cmake
#
# Copies what the programs in TREE/bin load into TREE/lib, and makes them look only there.
# glibc and NVIDIA's driver stay the system's. TORCH_WHEEL is the CUDA build's PyTorch. With
# LEAVE_WHEEL its libraries are not copied, but looked for under TREE/site-packages.
cmake_minimum_required(VERSION 3.28...4.3)

set(CMAKE_OBJDUMP "${ENVIRONMENT}/bin/x86_64-conda-linux-gnu-objdump")

file(GLOB programs "${TREE}/bin/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so")

set(rpath "$ORIGIN/../lib")
if(LEAVE_WHEEL)
  list(FILTER libraries EXCLUDE REGEX "/site-packages/")
  string(APPEND rpath ":$ORIGIN/../site-packages/torch/lib:$ORIGIN/../site-packages/nvidia/cu13/lib")
elseif(TORCH_WHEEL)
  # No program lists the libraries that are opened by name. They are libtorch's linear algebra with
  # its solver, its way to NVRTC, NVRTC's builtins and cuDNN's parts.
  set(nvidia "${TORCH_WHEEL}/../nvidia/*/lib")
  foreach(pattern "${TORCH_WHEEL}/lib/libtorch_cuda_linalg.so" "${nvidia}/libcusolver.so.*"
      "${TORCH_WHEEL}/lib/libcaffe2_nvrtc.so" "${nvidia}/libnvrtc-builtins.so.*"
      "${nvidia}/libcudnn_*.so.*")
    file(GLOB found "${pattern}")
    if(NOT found)
      message(FATAL_ERROR "There is no ${pattern}. Update cmake/Bundle.cmake for this PyTorch.")
    endif()
    list(APPEND opened ${found})
  endforeach()
else()
  # MKL's kernels for each CPU.
  file(GLOB opened "${ENVIRONMENT}/lib/libmkl_*.so.*")
  list(FILTER opened INCLUDE REGEX "/libmkl_(def|mc|avx|vml_)[^/]*$")
endif()

# Links stay links: libgomp is one to libomp, and two copies would be two OpenMP runtimes.
file(COPY ${libraries} ${opened} DESTINATION "${TREE}/lib" FOLLOW_SYMLINK_CHAIN
  NO_SOURCE_PERMISSIONS)

foreach(program IN LISTS programs)
  # `ballast` does not link libtorch, and has no room for a longer path.
  if(program MATCHES "/ballast$")
    file(RPATH_SET FILE "${program}" NEW_RPATH "$ORIGIN/../lib")
  else()
    file(RPATH_SET FILE "${program}" NEW_RPATH "${rpath}")
  endif()
endforeach()
