#!/usr/bin/env bash
# Installs what is missing, builds, and then serves, installs, packages or tests.
set -euo pipefail
umask 022 # CMake makes the folders of an install or a package by it

root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$root/build
cache=${XDG_CACHE_HOME:-$HOME/.cache}/headgate
venv=$cache/venv

usage() {
  cat <<'END'
Usage:
  ./run.sh serve MODEL [OPTION...]   serve a model; `./run.sh serve --help` lists the options
  ./run.sh build                     only build the program, build/headgate
  ./run.sh install [PREFIX]          build it and install it, under /usr/local by default
  ./run.sh package                   build a .deb with kernels for every supported card, in build-package/
  ./run.sh test [--full]             run the tests; --full adds the slow ones, sanitizers and fuzzing
  ./run.sh sanitize [--full]         run the gateway's and the CUDA kernels' tests under sanitizers; --full, most others
  ./run.sh lint                      run clang-format, clang-tidy, ruff and mypy
  ./run.sh check                     lint, test and sanitize, as CI does
END
}

say() { echo "run.sh: $*" >&2; }

# Debian 12's default Boost is too old, and it offers 1.81 under another name.
boost=$(grep -qsx VERSION_CODENAME=bookworm /etc/os-release && echo 1.81 || true)
build_packages=(g++ cmake ninja-build pkgconf ca-certificates
  "libboost$boost-dev" "libboost-json$boost-dev" "libboost-url$boost-dev"
  libssl-dev libcurl4-openssl-dev libsqlite3-dev libyaml-cpp-dev libcli11-dev libspdlog-dev
  libfmt-dev prometheus-cpp-dev libpcre2-dev libutf8proc-dev libxxhash-dev)
deb_packages=(dpkg-dev file)
test_packages=(libgtest-dev libgmock-dev librapidcheck-dev libsimde-dev
  "libboost-context$boost-dev" python3-venv iproute2 "${deb_packages[@]}" chromium curl git systemd)
lint_packages=(git clang-format-22 clang-tidy-22 libclang-rt-22-dev) # the last, for its headers
full_packages=(clang-22 libclang-rt-22-dev debootstrap lintian)

all_architectures='80;86;89;90;120'
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    say "that needs root, and there is no sudo. Do it as root, and run this again"
    exit 1
  fi
}

install() {
  if ! command -v apt-get >/dev/null; then
    say "this system has no apt, so nothing is installed. If the build fails, install its" \
      "equivalents of these (GCC 12, CMake 3.25 and Boost 1.81, or later): $*"
    return
  fi
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt: ${missing[*]}"
  as_root apt-get update -qq
  # Never removes a package unasked: Boost 1.81's headers cannot stand beside those of 1.74.
  if ! as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends --no-remove "${missing[@]}" >/dev/null; then
    say "apt could not do that unasked. To see why, and decide, run: sudo apt-get install ${missing[*]}"
    exit 1
  fi
}

install_python() {
  local requirements=$root/tests/$1 wanted
  wanted=$(cat "$root/tests/requirements.txt" "$requirements")
  if [[ $(cat "$venv/$1" 2>/dev/null) != "$wanted" ]]; then
    say "installing with pip, into $venv (PyTorch takes 6 GB): the packages of tests/$1"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements"
    echo "$wanted" >"$venv/$1"
  fi
}

# install_server VARIABLE PACKAGE VERSION PROGRAM, for the tests that run other people's servers.
# Each has a prefix of its own, because their libraries have the same names.
install_server() {
  local prefix=$cache/$2-$3
  if [[ -n ${!1:-} ]] || command -v "$4" >/dev/null; then
    return
  elif ! command -v micromamba >/dev/null; then
    say "there is neither $4 nor micromamba to install it, so its tests are skipped"
    return
  elif [[ ! -x $prefix/bin/$4 ]]; then
    say "installing with micromamba, into $prefix: $2 $3"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "$2=$3=cpu*"
  fi
  export "$1=$prefix/bin/$4"
}

# Debian 12 has promtool only in the server's package, which would start a service. So that package
# is unpacked, not installed.
install_promtool() {
  local folder=$cache/promtool package=promtool
  if command -v promtool >/dev/null || ! command -v apt-get >/dev/null; then
    return
  elif [[ ! -x $folder/promtool ]]; then
    say "unpacking promtool into $folder"
    apt-cache show prometheus &>/dev/null || as_root apt-get update -qq
    apt-cache show promtool 2>/dev/null | grep -q . || package=prometheus
    rm -rf "$folder" && mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq "$package" && dpkg-deb --extract ./*.deb unpacked &&
      mv unpacked/usr/bin/promtool . && rm -r unpacked ./*.deb)
  fi
  PATH=$PATH:$folder
}

# The compute capabilities of the cards present that the kernels support, as CMake lists them.
card_architectures() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    awk '/^[0-9]+\.[0-9]$/ && $1 >= 8 { print $1 * 10 }' | sort -nu | paste -sd ';'
}

# configure FOLDER ARCHITECTURES [CMAKE OPTION...]
configure() {
  local architectures=$2
  if [[ -n $architectures ]] && ! command -v nvcc >/dev/null; then
    say "there is no nvcc, so this build is for the CPU alone. For a card, install the CUDA" \
      "Toolkit, or set CUDA_HOME to it"
    architectures=
  fi
  cmake -S "$root" -B "$1" -G Ninja --log-level=WARNING \
    -DHEADGATE_CUDA_ARCHITECTURES="$architectures" -DHEADGATE_WERROR="${HEADGATE_WERROR:-OFF}" \
    "${@:3}" >/dev/null
}

# compile FOLDER TARGET. A compiler can take 2 GB.
compile() {
  local jobs
  jobs=$(awk -v cores="$(nproc)" '/^MemAvailable/ { fit = int($2 / 2e6)
    print (fit < 1 ? 1 : fit < cores ? fit : cores) }' /proc/meminfo)
  cmake --build "$1" --parallel "$jobs" --target "$2" >&2
}

build_program() {
  install "${build_packages[@]}"
  configure "$build" "$(card_architectures)" -DHEADGATE_TESTS=OFF
  compile "$build" headgate
}

# install_program PREFIX. Only the copying is done as root, and only if the prefix needs it.
install_program() {
  local prefix copy
  prefix=$(realpath --canonicalize-missing -- "$1")
  build_program
  copy=(cmake --install "$build" --strip --prefix "$prefix")
  if mkdir -p "$prefix" 2>/dev/null && [[ -w $prefix ]]; then
    "${copy[@]}" >/dev/null
  else
    as_root "${copy[@]}" >/dev/null
    as_root rm "$build/install_manifest.txt" # root's file would stop a later install without root
  fi
  say "installed $prefix/bin/headgate, which does not need this folder"
}

package() {
  if ! command -v nvcc >/dev/null; then
    say "a package holds the CUDA kernels, and there is no nvcc to compile them. Install the CUDA" \
      "Toolkit, 12.8 or later, or set CUDA_HOME to it. For this machine alone: ./run.sh install"
    exit 1
  fi
  install "${build_packages[@]}" "${deb_packages[@]}"
  configure "$build-package" "$all_architectures"
  compile "$build-package" package
}

# Without a card, the CUDA module is still compiled, for the RTX 3090.
configure_tests() {
  local architectures
  architectures=$(card_architectures)
  install "${build_packages[@]}" "${test_packages[@]}" "$@"
  install_python requirements.txt
  configure "$build" "${architectures:-86}" -DHEADGATE_TESTS=ON
}

run_ctest() {
  ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:2}"
}

run_pytest() {
  (cd "$root" && "$venv/bin/pytest" -q "$@")
}

# run_tests MARKER_EXPRESSION SECONDS. A test that takes so long hangs: the run ends, and says where.
run_tests() {
  install_promtool
  compile "$build" all
  run_ctest "$build"
  run_pytest -m "$1" -o faulthandler_timeout="$2" -o faulthandler_exit_on_timeout=true
}

# compile_sanitized LABEL. Only the gateway is built a third time, for the thread sanitizer.
compile_sanitized() {
  configure "$build-sanitize" "" -DHEADGATE_TESTS=ON -DHEADGATE_SANITIZE=address,undefined
  compile "$build-sanitize" "$1_tests"
  configure "$build-threads" "" -DHEADGATE_TESTS=ON -DHEADGATE_SANITIZE=thread
  compile "$build-threads" soak_gateway
}

# sanitize LABEL
sanitize() {
  install "${build_packages[@]}" "${test_packages[@]}"
  install_python requirements.txt
  compile_sanitized "$1"
  run_ctest "$build-sanitize" --label-regex "^(sanitize|$1)$"
  for folder in "$build-sanitize" "$build-threads"; do
    HEADGATE_BUILD=$folder run_pytest tests/soak -m "sanitize and not full"
  done
}

lint() {
  configure_tests "${lint_packages[@]}"
  cd "$root"
  git ls-files -z '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format-22 --dry-run --Werror
  "$venv/bin/ruff" format --check .
  "$venv/bin/ruff" check .
  git ls-files -z '*.py' ':!tests' | xargs -0 "$venv/bin/mypy"
  "$venv/bin/python" .ci/tidy.py "$build"
}

# Downloads and tests leave cores idle. The sanitized builds take those, at the lowest priority;
# `sanitize` then finishes them and shows any error.
check() {
  install "${build_packages[@]}" "${test_packages[@]}" "${lint_packages[@]}"
  set -m # a process group of their own
  (renice -n 19 -p $BASHPID && compile_sanitized sanitize) &>/dev/null &
  set +m
  trap "kill -- -$! 2>/dev/null || true" EXIT
  lint
  run_tests "not full" 600
  wait
  trap - EXIT
  sanitize sanitize
}

case "${1:-} ${2:-}" in
  "serve "*)
    build_program
    exec "$build/headgate" "$@"
    ;;
  "build ") build_program ;;
  "install " | "install "[!-]*) install_program "${2:-/usr/local}" ;;
  "package ") package ;;
  "test ")
    configure_tests
    run_tests "not full" 600
    ;;
  "test --full")
    configure_tests "${full_packages[@]}"
    install_python requirements-full.txt
    install_server HEADGATE_LLAMA_SERVER llama.cpp 9222 llama-server
    install_server HEADGATE_OLLAMA ollama 0.24.0 ollama
    run_tests "" 5400
    sanitize sanitize-full
    "$root/tests/fuzz/run.sh" 20
    ;;
  "sanitize ") sanitize sanitize ;;
  "sanitize --full") sanitize sanitize-full ;;
  "lint ") lint ;;
  "check ") check ;;
  "--help " | "-h ") usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
