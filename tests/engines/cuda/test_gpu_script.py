"""bench/gpu.sh's own logic, with stand-ins for the programs that need a card."""

import os
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "bench" / "gpu.sh"


def card(free_mib):
    name = f"cuda:0 Card 9 of 9, sm_86, {free_mib} of 24000 MiB free, rated at 936 GB/s"
    return f"echo '{name}'; echo 'copy rate 800 GB/s'"


SOUND_KIT = {
    "copy_rate": card(23000),
    "ptx_probe": "echo 'mma, lane 0: 1'",
    "ptx_probe_twin": "echo 'mma, lane 0: 1'",
    "cuda_card_test": "true",
    "model_bench": 'echo "options $*"; echo "decode 512 context, 1 streams 40 tokens/s 600.0 GB/s"',
    "libheadgate_cuda.so": "",
}


def run_script(kit, *arguments, **changes):
    for name, body in (SOUND_KIT | changes).items():
        (kit / name).write_text(f"#!/bin/sh\n{body}\n")
        (kit / name).chmod(0o755)
    environment = os.environ | {"HEADGATE_GPU_KIT": str(kit)}
    return subprocess.run([SCRIPT, *arguments], env=environment, capture_output=True, text=True)


def test_decode_is_shown_as_a_share_of_the_copy_rate(tmp_path):
    result = run_script(tmp_path)
    assert result.returncode == 0
    assert "600.0 GB/s   75% of the copy rate" in result.stdout


@pytest.mark.parametrize(("free_mib", "shape"), [(23000, "qwen3.8-27b"), (11000, "qwen3.5-0.8b")])
def test_the_model_fits_the_card(tmp_path, free_mib, shape):
    result = run_script(tmp_path, copy_rate=card(free_mib))
    assert f"options --device cuda:0 --shape {shape} " in result.stdout


def test_options_after_the_dashes_replace_the_default_timing(tmp_path):
    result = run_script(tmp_path, "--", "--streams", "16")
    assert "options --device cuda:0 --streams 16\n" in result.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"copy_rate": "exit 1"}, "no GPU"),
        ({"ptx_probe": "echo 'mma, lane 0: 2'"}, "disagree"),
        ({"cuda_card_test": "exit 1"}, "a kernel test failed"),
        ({"model_bench": "exit 1"}, "did not finish"),
    ],
)
def test_a_failure_is_named_and_gives_no_figures(tmp_path, change, message):
    result = run_script(tmp_path, **change)
    assert result.returncode == 1
    assert message in result.stderr
    assert "tokens/s" not in result.stdout
