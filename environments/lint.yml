# Formatters and linters. scripts/lint creates it.
name: ballast-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22
  - clang=22 # for the resource headers that clang-tidy needs
  - buf=1.66
  - shellcheck
  - ruff
  - mypy
