# shellcheck shell=bash
# Creates the conda environments that the scripts use, outside the checkout. Source it.
#
#   BALLAST_CACHE              where environments and caches go (default ~/.cache/ballast)
#   BALLAST_MICROMAMBA_URL     where to fetch micromamba if no conda tool is on PATH
#   BALLAST_MICROMAMBA_SHA256  the hash that the download must have

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${BALLAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ballast}

micromamba_release=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0
micromamba_url=${BALLAST_MICROMAMBA_URL:-$micromamba_release/micromamba-linux-64}
micromamba_sha256=${BALLAST_MICROMAMBA_SHA256:-366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3}

fail() {
  echo "error: $*" >&2
  exit 1
}

download() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 2 --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --tries 3 --output-document "$2" "$1"
  else
    fail "fetching micromamba needs curl or wget. Install one, or put micromamba on PATH."
  fi
}

# Prints the path of micromamba, mamba or conda, fetching the first if there is none.
conda_tool() {
  local name tool=$cache/bin/micromamba-${micromamba_sha256:0:12} partial found
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  if [[ ! -x $tool ]]; then
    mkdir -p "$cache/bin"
    partial=$tool.$$
    echo "Fetching micromamba from $micromamba_url" >&2
    if ! download "$micromamba_url" "$partial"; then
      rm -f "$partial"
      fail "cannot fetch $micromamba_url. Put micromamba on PATH, or set BALLAST_MICROMAMBA_URL."
    fi
    found=$(sha256sum <"$partial" | cut -d' ' -f1)
    if [[ $found != "$micromamba_sha256" ]]; then
      rm -f "$partial"
      fail "$micromamba_url has SHA-256 $found, not $micromamba_sha256." \
        "Check the address, or put micromamba on PATH."
    fi
    chmod +x "$partial"
    mv "$partial" "$tool"
  fi
  echo "$tool"
}

# Prints the prefix of the environment that a file describes, creating it if need be.
# The prefix holds the file's hash, so an edit makes a new one and leaves built programs working.
environment() {
  local file=$1 prefix tool
  [[ $(uname -sm) == "Linux x86_64" ]] ||
    fail "Ballast builds on Linux x86-64 only, and this is $(uname -sm)."
  prefix=$cache/envs/$(basename "$file" .yml)-$(sha256sum <"$file" | cut -c1-12)
  mkdir -p "$cache/envs"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    tool=$(conda_tool) || exit
    echo "Creating $prefix from $(basename "$file")" >&2
    rm -rf "$prefix"
    create=(env create --prefix "$prefix" --file "$file")
    # Older conda and mamba have no --yes for this command, but all read these variables.
    # Few Python modules are ever imported, so they are compiled only then.
    CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true MAMBA_COMPILE_PYC=false \
      "$tool" "${create[@]}" >"$prefix.log" 2>&1 || {
      tail -n 40 "$prefix.log" >&2
      fail "$tool could not create the environment. The whole log is $prefix.log."
    }
    touch "$prefix/.complete"
  ) 9>"$prefix.lock" || exit
  echo "$prefix"
}

# Puts the build environment on PATH, with a compiler cache that all checkouts share.
use_build_environment() {
  build_env=$(environment "$root/environment.yml") || exit
  export PATH=$build_env/bin:$PATH
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  # The first two let it cache a precompiled header. A new environment changes the ctime of the
  # headers that it shares with this one, which the third lets pass.
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_ctime
  export PYTHONPYCACHEPREFIX=$cache/pycache
  unset PYTHONDONTWRITEBYTECODE # Or every import of PyTorch would compile it again.
}

# Sets torch_wheel, the folder of PyTorch for CUDA.
use_cuda_environment() {
  local cuda_env
  cuda_env=$(environment "$root/environments/cuda.yml") || exit
  # shellcheck disable=SC2034 # The scripts read it.
  torch_wheel=$("$cuda_env/bin/python" -I -c 'import site; print(site.getsitepackages()[0])')/torch
}

# Prints the folder of the pyarrow wheel, which holds Arrow's C++ libraries.
arrow_wheel() {
  local prefix
  prefix=$(environment "$root/environments/arrow.yml") || exit
  echo "$prefix/lib/python3.13/site-packages/pyarrow"
}
