# PyTorch and transformers: the benchmarks' peer and the source of the test fixtures.
name: ballast-peer
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch-cpu=2.14
  - transformers=5
  - safetensors
  - matplotlib-base
  - gxx # for torch.compile
