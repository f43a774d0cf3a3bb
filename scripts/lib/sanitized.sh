# shellcheck shell=bash
# The builds with AddressSanitizer and UBSan. Source it.

# shellcheck source=scripts/lib/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
use_build_environment

# build_sanitized sanitized|fuzz TARGET...
# Builds the CMake targets in that folder of build/, sets `sanitized` to it, and forgets its earlier
# reports. Only the fuzzer's build has libFuzzer's coverage, which slows the kernels several times.
build_sanitized() {
  local clang fuzz=OFF
  sanitized=$root/build/$1
  [[ $1 != fuzz ]] || fuzz=ON
  shift
  clang=$(environment "$root/environments/lint.yml")/bin/clang-22 || exit
  # clang takes the headers and libraries of the environment's gcc.
  local flags="--no-default-config --target=x86_64-conda-linux-gnu --gcc-toolchain=$build_env"
  flags+=" --sysroot=$build_env/x86_64-conda-linux-gnu/sysroot -idirafter$build_env/include"
  cmake -S "$root" -B "$sanitized" -G Ninja --log-level=WARNING -DBALLAST_SANITIZE=ON \
    -DBALLAST_FUZZ=$fuzz -DCMAKE_PREFIX_PATH="$build_env" -DBALLAST_ARROW="$(arrow_wheel)" \
    -DCMAKE_C_COMPILER="$clang" -DCMAKE_C_FLAGS="$flags" \
    -DCMAKE_CXX_COMPILER="${clang/%clang-22/clang++-22}" -DCMAKE_CXX_FLAGS="$flags -O1 -DNDEBUG" \
    -DCMAKE_CXX_COMPILER_LAUNCHER="$build_env/bin/ccache" \
    -DCMAKE_EXE_LINKER_FLAGS="-fuse-ld=mold -L$build_env/lib -Wl,-rpath,$build_env/lib" >&2
  cmake --build "$sanitized" --parallel "$(nproc)" --target "$@" >&2
  rm -rf "$sanitized/reports"
  mkdir -m 777 "$sanitized/reports" # Some tests run the programs as another user.
}

# Prints the sanitizers' reports, and fails if there is one.
check_reports() {
  # The emulator of GPU kernels tells ASan of its fibers, but ASan warns of them all the same.
  grep --recursive --no-filename --invert-match 'support makecontext' "$sanitized/reports" >&2 ||
    return 0
  fail "the sanitizers found faults. Their reports are in $sanitized/reports."
}
