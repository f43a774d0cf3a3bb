# The CUDA compiler. scripts/build-cuda creates it.
name: ballast-nvcc
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The wheel's own release: a later nvcc would write PTX that the wheel's oldest driver cannot read.
  - cuda-version=13.0
  - cuda-nvcc-impl # nvcc and the runtime's headers, without a second host compiler
