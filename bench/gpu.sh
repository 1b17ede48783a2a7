#!/usr/bin/env bash
# Checks and times the CUDA device on the first GPU. It needs no network, and no compiler once the
# kit is built. The kit is one folder, which can be built on another machine and carried over.
set -euo pipefail

usage() {
  cat <<EOF
usage: bench/gpu.sh [--build | --build-only] [-- MODEL_BENCH_OPTIONS...]

  --build       rebuild the kit first; it is otherwise built only if it is missing
  --build-only  build the kit and stop, which needs nvcc and no GPU

HEADGATE_GPU_KIT             the kit's folder (build-gpu/kit)
HEADGATE_CUDA_ARCHITECTURES  what to build for (80;86;89;90;120)
CUDA_VISIBLE_DEVICES         chooses the card
EOF
}

root=$(cd "$(dirname "$0")/.." && pwd)
kit=${HEADGATE_GPU_KIT:-$root/build-gpu/kit}
programs=(ptx_probe ptx_probe_twin cuda_card_test copy_rate model_bench)
files=("${programs[@]}" libheadgate_cuda.so)
kit_limit_mib=64
large_model_mib=20000 # what the 27B shape takes at 4 bits, with the streams below

fail() {
  echo "gpu.sh: $*" >&2
  exit 1
}

kit_is_whole() {
  for file in "${files[@]}"; do
    [[ -f $kit/$file ]] || return 1
  done
}

build_kit() {
  PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
  command -v nvcc >/dev/null ||
    fail "building the kit needs nvcc. Run bench/gpu.sh --build-only where it is, and copy $kit"
  local build=$root/build-gpu
  cmake -S "$root" -B "$build" -DHEADGATE_TESTS=ON -DHEADGATE_WERROR=ON \
    -DHEADGATE_CUDA_ARCHITECTURES="${HEADGATE_CUDA_ARCHITECTURES:-80;86;89;90;120}" >/dev/null
  cmake --build "$build" --parallel "$(nproc)" --target "${programs[@]}"
  mkdir -p "$kit/lib"
  for file in "${files[@]}"; do
    strip -o "$kit/$file" "$build/$file"
    # Every library but glibc's own, which must match the machine's loader.
    ldd "$build/$file" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread)\.so/ { print $3 }' |
      xargs -r cp -L -t "$kit/lib"
  done
  local size
  size=$(du -sm "$kit" | cut -f1)
  ((size <= kit_limit_mib)) || fail "the kit takes $size MiB, and may take $kit_limit_mib"
  echo "The kit is $kit ($size MiB)."
}

run() {
  LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$kit/$1" "${@:2}"
}

check_primitives() {
  local card twin
  card=$(run ptx_probe) || fail "the probe of the PTX primitives did not run"
  twin=$(run ptx_probe_twin) || fail "the twin's probe did not run"
  diff <(echo "$twin") <(echo "$card") ||
    fail "the card (>) and the host twin (<) disagree about the primitives above"
  echo "All $(wc -l <<<"$card") lines agree."
}

# Adds each decode line's share of the copy rate.
time_model() {
  run model_bench --device cuda:0 "${@:2}" | awk -v limit="$1" '
    $NF == "GB/s" { $0 = sprintf("%s %4.0f%% of the copy rate", $0, 100 * $(NF - 1) / limit) }
    { print; fflush() }'
}

build=missing
while (($# > 0)); do
  case $1 in
    --build) build=first ;;
    --build-only) build=only ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) usage >&2 && fail "unknown option $1" ;;
  esac
  shift
done

if [[ $build != missing ]] || ! kit_is_whole; then
  build_kit
fi
[[ $build != only ]] || exit 0

echo "== The card"
card=$(run copy_rate) || fail "no GPU can be used here, so nothing was checked or timed"
echo "$card"
copy_rate=$(awk '/^copy rate/ { print $3 }' <<<"$card")
free_mib=$(sed -nE 's/^cuda:0 .* ([0-9]+) of [0-9]+ MiB free.*/\1/p' <<<"$card")

echo "== PTX primitives against the host twin"
check_primitives

echo "== Kernels against the reference"
run cuda_card_test --gtest_brief=1 || fail "a kernel test failed, so nothing was timed"

if (($# == 0)); then
  shape=qwen3.8-27b
  ((free_mib >= large_model_mib)) || shape=qwen3.5-0.8b
  set -- --shape "$shape" --quantize q4 --prompts 512,4096 --streams 1,4,8
fi
echo "== Timing: $*"
time_model "$copy_rate" "$@" || fail "the timing did not finish"
