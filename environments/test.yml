# The Python of the tests, the fixtures and the scale benchmark. scripts/test creates it.
name: ballast-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13 # megatron-core has no wheel for a later one.
  - pytest=9
  - pytest-xdist>=3.8
  - websocket-client # to drive Chromium
  - pyyaml
  - safetensors
  - numpy
  # What models and token ids are compared with.
  - pytorch-cpu=2.14
  - transformers=5
  - tokenizers
  - psutil # for megatron-core
  - pip
  - pip: # conda-forge's builds of these need another Abseil than PyTorch does.
      - grpcio-tools
      - megatron-core==0.19.2
      - peft==0.22.*
      - sentencepiece
      - tensorboard
      - trl==1.20.* # for its chat templates, and it brings pyarrow
