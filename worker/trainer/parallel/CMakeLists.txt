# The one file that sees the stand-ins for Gloo's headers.
ballast_library(ballast_gloo SOURCES gloo_backend.cc PUBLIC ballast_torch)
target_include_directories(ballast_gloo SYSTEM PRIVATE "${PROJECT_SOURCE_DIR}/cmake/gloo")
target_compile_definitions(ballast_gloo PRIVATE USE_C10D_GLOO)

ballast_library(ballast_parallel
  SOURCES communicator.cc dispatcher.cc gather_order.cc gradient_reducer.cc group.cc
          pipe.cc tensor_group.cc weight_gatherer.cc
  PUBLIC ballast_kernels ballast_placement ballast_task_queue
  PRIVATE ballast_gloo)
