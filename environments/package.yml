# The conda package's builder. scripts/package creates it.
name: ballast-package
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rattler-build
