# PyTorch and transformers with a compiler, which the benchmarks compare Ballast with.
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
  - pip
  - pip:
      - peft==0.22.*
      - trl==1.20.*
