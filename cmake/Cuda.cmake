# libtorch and the CUDA libraries from the PyTorch wheel in BALLAST_TORCH_WHEEL, and nvcc.
#
# It defines what find_package(Torch) would, and ballast_torch_cuda for the files that call CUDA or
# NCCL. The wheel's own CMake files want a whole toolkit, and would link its libraries in place of
# those that libtorch was built for.

set(BALLAST_TORCH_WHEEL "" CACHE PATH "The folder site-packages/torch of PyTorch for CUDA")
set(torch_libraries "${BALLAST_TORCH_WHEEL}/lib")
if(NOT EXISTS "${torch_libraries}/libtorch_cuda.so")
  message(FATAL_ERROR "There is no ${torch_libraries}/libtorch_cuda.so. Set BALLAST_TORCH_WHEEL to "
    "the folder site-packages/torch of pip's PyTorch for CUDA.")
endif()
cmake_path(SET nvidia NORMALIZE "${BALLAST_TORCH_WHEEL}/../nvidia")

# A100, H100 and both kinds of Blackwell. The last also gives PTX, for later GPUs.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90-real 100-real 120)
endif()
if(NOT DEFINED CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER "${CMAKE_CXX_COMPILER}")
endif()
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # CMake knows it only from 3.25.2.
target_compile_options(ballast_options INTERFACE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-fmad=false>"
  "$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=$<JOIN:${ballast_host_options},$<COMMA>>>")

# Ballast's kernels use libtorch's copy of the CUDA runtime.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
string(REGEX MATCH "^[0-9]+" cuda_major "${CMAKE_CUDA_COMPILER_VERSION}")
file(GLOB cudart "${nvidia}/*/lib/libcudart.so.${cuda_major}")
if(NOT cudart)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is of CUDA ${cuda_major}, and the PyTorch in "
    "${BALLAST_TORCH_WHEEL} is not. Set CUDACXX to an nvcc of the CUDA in torch.version.cuda.")
endif()

# The wheel also has headers of its own protobuf and fmt, which must not hide the environment's.
set(TORCH_INCLUDE_DIRS "${PROJECT_BINARY_DIR}/torch_include")
file(MAKE_DIRECTORY "${TORCH_INCLUDE_DIRS}")
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK "${BALLAST_TORCH_WHEEL}/include/${folder}" "${TORCH_INCLUDE_DIRS}/${folder}"
    SYMBOLIC)
endforeach()
list(APPEND TORCH_INCLUDE_DIRS "${BALLAST_TORCH_WHEEL}/include/torch/csrc/api/include")

foreach(name c10 c10_cuda torch_cpu torch_cuda)
  add_library(${name} SHARED IMPORTED)
  set_property(TARGET ${name} PROPERTY IMPORTED_LOCATION "${torch_libraries}/lib${name}.so")
endforeach()
target_link_libraries(torch_cpu INTERFACE c10)
target_compile_definitions(torch_cpu INTERFACE USE_DISTRIBUTED USE_C10D_GLOO USE_RPC USE_TENSORPIPE)
# Only the older kind of library path also serves libraries that are opened by name, such as
# NVRTC's builtins.
target_link_options(torch_cpu INTERFACE LINKER:--disable-new-dtags)

# The wheel's OpenMP runtime: beside a second one, Ballast's loops would have threads of their own.
set_property(TARGET OpenMP::OpenMP_CXX PROPERTY
  INTERFACE_LINK_LIBRARIES "${torch_libraries}/libgomp.so.1")

# libtorch_cuda registers its operators as it loads, so it must stay though nothing may name it.
set(CMAKE_LINK_LIBRARY_USING_kept
  "LINKER:--push-state,--no-as-needed" "<LINK_ITEM>" "LINKER:--pop-state")
set(CMAKE_LINK_LIBRARY_USING_kept_SUPPORTED ON)

add_library(ballast_torch_cuda INTERFACE)
file(GLOB nvidia_headers "${nvidia}/*/include")
# libtorch allocates NCCL's structs in inline code, so a toolkit's nccl.h must not hide the wheel's.
target_include_directories(ballast_torch_cuda SYSTEM INTERFACE
  "${nvidia}/nccl/include" ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES} ${nvidia_headers})
target_compile_definitions(ballast_torch_cuda INTERFACE USE_C10D_NCCL)
target_link_libraries(ballast_torch_cuda INTERFACE
  ballast_torch "$<LINK_LIBRARY:kept,torch_cuda>" c10_cuda ${cudart})
