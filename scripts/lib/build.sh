# shellcheck shell=bash
# The optimized builds with the build environment's gcc. Source it.

# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_build_environment

# configure FOLDER [CMAKE OPTION...]: starts afresh if the environment or the options have changed.
configure() {
  build=$1
  shift
  local arrow made_with
  arrow=$(arrow_wheel) || exit
  made_with="$build_env $arrow${*:+ $*}"
  [[ -e $build/build.ninja && $(cat "$build/.environment" 2>/dev/null) == "$made_with" ]] && return
  cmake --fresh -S "$root" -B "$build" -G Ninja --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_PREFIX_PATH="$build_env" \
    -DBALLAST_ARROW="$arrow" \
    -DCMAKE_C_COMPILER="$build_env/bin/gcc" \
    -DCMAKE_CXX_COMPILER="$build_env/bin/g++" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$build_env/bin/ccache" \
    -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld=mold \
    -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "$@" >&2
  echo "$made_with" >"$build/.environment"
}

# Builds the CMake targets named, or the two programs, in the folder last configured.
build_targets() {
  [[ $# -gt 0 ]] || set -- ballast ballast-trainer
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2
}

# Runs clang-tidy on the files named, or on all. The build has recorded which headers each reads.
tidy() {
  local linter
  linter=$(environment "$root/environments/lint.yml")/bin/clang-tidy || exit
  python "$root/scripts/lib/cached_tidy.py" --build "$build" --clang-tidy "$linter" \
    --compiler-prefix "$build_env" --cache "$cache/tidy" "$@"
}
