# Python libraries of the end-to-end tests: other programs' own clients. scripts/test creates it.
name: ballast-test
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.12
  - pytest=9
  - websocket-client # to drive Chromium
  - pyyaml
  - safetensors
  - numpy
  # What models and token ids are compared with.
  - pytorch-cpu=2.14
  - transformers=5
  - tokenizers
  - pip
  - pip: # conda-forge's builds of these need another Abseil than PyTorch does.
      - sentencepiece
      - tensorboard
