add_library(ballast_torch INTERFACE)
target_include_directories(ballast_torch SYSTEM INTERFACE ${TORCH_INCLUDE_DIRS})
target_link_libraries(ballast_torch INTERFACE torch_cpu OpenMP::OpenMP_CXX)

ballast_library(ballast_cpu_kernels
  SOURCES cpu/adamw.cc cpu/elementwise.cc cpu/product.cc cpu/rows.cc cpu/softmax.cc
  PUBLIC ballast_layout hwy::hwy)
# SSE2, AVX2, AVX-512 and that with bf16 are built. The others add nothing that these use.
target_compile_definitions(ballast_cpu_kernels PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|HWY_AVX10_2)")
target_compile_options(ballast_cpu_kernels PRIVATE -O3)

if(BALLAST_CUDA)
  ballast_library(ballast_cuda_kernels SOURCES cuda/adamw.cu cuda/gpus.cu PUBLIC ballast_torch_cuda)
else()
  ballast_library(ballast_cuda_kernels SOURCES cuda/absent.cc)
endif()

ballast_library(ballast_kernels
  SOURCES activation.cc adamw.cc allocator.cc arena.cc attention.cc attention_library.cc
          attention_plain.cc attention_tuned.cc combine.cc cross_entropy.cc device.cc exact_sum.cc
          forms.cc moment.cc norm.cc product.cc random.cc rotary.cc sums.cc top_k.cc
  PUBLIC ballast_cpu_kernels ballast_cuda_kernels ballast_timeline ballast_torch)
