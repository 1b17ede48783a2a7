"""KL divergence from FP32 for Headgate and for llama.cpp, on the same GGUF files.

    bench/quantization.py MODEL --llama-perplexity PROGRAM FILE.gguf...

MODEL is the name or folder of the original, which transformers runs in FP32. The exit status is 1
if Headgate's divergence is more than 10% above llama.cpp's on any file.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import numpy.typing as npt
import torch
from transformers import AutoModelForCausalLM

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.engines.logits import headgate_logits, mean_divergence

ROOT = Path(__file__).parent.parent
CONTEXT = 512
SCORED = slice(CONTEXT // 2, CONTEXT - 1)  # the positions of each chunk that llama.cpp saves
DEPTH = 16  # it saves no logit further than this below the largest, so ours are raised alike
ROWS = 16  # from 32 on, a build with BLAS multiplies in F32, and not by its own kernels
ALLOWED_RATIO = 1.1

Floats = npt.NDArray[np.float32]
Tokens = npt.NDArray[np.int32]


def run_llama_cpp(program: Path, model: Path, text: str) -> tuple[Tokens, Floats]:
    """The text's tokens [chunks][CONTEXT], and log-probabilities at the scored positions."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "text"), Path(folder, "saved")
        source.write_text(text, encoding="utf-8")
        sizes = ["-c", CONTEXT, "-b", CONTEXT, "-ub", ROWS]
        flags = ["-m", model, "-f", source, *sizes, "--save-all-logits", target]
        result = subprocess.run([program, *map(str, flags)], capture_output=True, text=True)
        if result.returncode != 0 or not target.exists():
            sys.exit(result.stderr)
        with target.open("rb") as saved:
            _, vocabulary, chunks = np.fromfile(saved, np.int32, 3, offset=len("_logits_"))
            tokens = np.fromfile(saved, np.int32, chunks * CONTEXT).reshape(chunks, CONTEXT)
            width = int(vocabulary + vocabulary % 2)
            rows = np.fromfile(
                saved, [("step", "f4", (1,)), ("least", "f4", (1,)), ("codes", "u2", (width,))]
            )
    return tokens, rows["least"] + rows["step"] * rows["codes"][:, :vocabulary]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--llama-perplexity", type=Path, required=True)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    texts = sorted((ROOT / "tests/engines/texts").glob("*.txt"))
    parser.add_argument("--texts", type=Path, nargs="+", default=texts)
    arguments = parser.parse_args()

    text = "\n".join(path.read_text(encoding="utf-8") for path in arguments.texts)
    original = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    worst = 0.0
    print("| File | Positions | llama.cpp | Headgate | Ratio |\n|---|---|---|---|---|")
    for file in arguments.files:
        chunks, theirs = run_llama_cpp(arguments.llama_perplexity, file, text)
        with torch.no_grad():
            exact = [original(torch.tensor(chunk)[None]).logits[0, SCORED] for chunk in chunks]
        expected = np.concatenate(exact)
        ours = np.concatenate(
            [headgate_logits(arguments.build, file, chunk)[SCORED] for chunk in chunks]
        )
        for logits in (expected, ours):
            np.maximum(logits, logits.max(axis=1, keepdims=True) - DEPTH, out=logits)
        peer, own = (mean_divergence(expected, got) for got in (theirs, ours))
        print(f"| {file.name} | {len(ours)} | {peer:.5f} | {own:.5f} | {own / peer:.2f} |")
        worst = max(worst, own / peer)
    return int(worst > ALLOWED_RATIO)


if __name__ == "__main__":
    sys.exit(main())
