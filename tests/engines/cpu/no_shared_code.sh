#!/usr/bin/env bash
# The linker keeps one copy of each inline function. If the AVX-512 library offered one that other
# code uses too, that code could end up running AVX-512 on a processor without it.
# Usage: no_shared_code.sh ISA LIBRARY
set -euo pipefail
symbols=$(nm --demangle --defined-only "$2")
grep -q "cpu::$1::" <<<"$symbols"
! grep ' [WT] ' <<<"$symbols" | grep -v "cpu::$1::"
