ballast_library(ballast_model
  SOURCES attention.cc basic_layers.cc capacity.cc documents.cc gpt.cc graph.cc mixture.cc mlp.cc
          output_head.cc parameters.cc projections.cc recompute.cc replicas.cc router.cc
  PUBLIC ballast_kernels ballast_parallel)
