# Arrow's C++ libraries and headers, for ballast-arrow. scripts/build creates it.
name: ballast-arrow
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - pip
  - pip: # conda-forge's build needs another gRPC than Ballast's, and three clouds' SDKs.
      - pyarrow==25.*
