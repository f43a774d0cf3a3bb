if(BALLAST_CUDA)
  ballast_library(ballast_nccl SOURCES nccl_backend.cc PUBLIC ballast_torch ballast_torch_cuda)
else()
  ballast_library(ballast_nccl SOURCES no_nccl.cc PUBLIC ballast_torch)
endif()

# The one file that sees the stand-ins for Gloo's headers.
ballast_library(ballast_gloo SOURCES gloo_backend.cc PUBLIC ballast_nccl)
target_include_directories(ballast_gloo SYSTEM PRIVATE "${PROJECT_SOURCE_DIR}/cmake/gloo")
target_compile_definitions(ballast_gloo PRIVATE USE_C10D_GLOO)

ballast_library(ballast_parallel
  SOURCES communicator.cc dispatcher.cc gather_order.cc gradient_reducer.cc group.cc
          pipe.cc side_work.cc tensor_group.cc weight_gatherer.cc
  PUBLIC ballast_kernels ballast_placement ballast_task_queue
  PRIVATE ballast_gloo)
