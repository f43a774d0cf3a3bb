# gRPC for Python: the example client and the scale benchmark.
name: ballast-api
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - grpcio
  - grpcio-tools
