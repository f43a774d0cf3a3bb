# What the CUDA build needs beside environment.yml. scripts/build-cuda creates it.
name: ballast-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  # The wheel's own release: a later nvcc would write PTX that the wheel's oldest driver cannot read.
  - cuda-version=13.0
  - cuda-nvcc-impl # nvcc and the runtime's headers, without a second host compiler
  - python=3.13
  - pip
  - pip: # conda-forge's CUDA builds of libtorch are too old. This brings cuBLAS, cuDNN and NCCL.
      - torch==2.14.1
