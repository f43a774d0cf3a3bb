# The PyTorch wheel that the CUDA build links. scripts/build-cuda creates it.
name: ballast-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip: # conda-forge's CUDA builds of libtorch are too old. This brings cuBLAS, cuDNN and NCCL.
      # The GPU kit runs beside this release, so that what it tests is what users install.
      - torch==2.11.0
