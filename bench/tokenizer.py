"""Times the tokenizer and the chat template beside Python's `tokenizers`, on one thread.

    python bench/tokenizer.py [TOKENIZER_JSON...] [--template FILE] [--megabytes N]

Needs `text_tool` from a build with tests. All times are CPU time. It fails if the ids differ, or
if Headgate is less than twice as fast.
"""

import argparse
import os
import sys
import time
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.gateway.text.codec_client import Codec
from tests.gateway.text.corpus import mixed_text

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)
REQUIRED_SPEEDUP = 2


def compare_encoding(codec: Codec, description: str, text: str) -> bool:
    reference = Tokenizer.from_str(description)
    start = time.process_time()
    # Its fastest way: this one computes no offsets.
    encoding = reference.encode_batch_fast([text])[0]
    theirs = time.process_time() - start
    ids = codec.encode(text)
    same = ids == encoding.ids
    megabytes = len(text.encode()) / 1e6
    print(
        f"  {megabytes:.0f} MB of mixed text: {megabytes / codec.seconds:.1f} MB/s, "
        f"tokenizers {megabytes / theirs:.1f} MB/s, {theirs / codec.seconds:.1f}x; "
        f"{len(ids):,} ids, {'equal' if same else 'DIFFERENT'}"
    )
    return bool(same) and theirs >= REQUIRED_SPEEDUP * codec.seconds


def time_runs(codec: Codec) -> None:
    for unit in ["a", " ", "\n", "哈", "\u0301\u0323"]:
        times = []
        for size in (1_000_000, 10_000_000):
            codec.encode(unit * (size // len(unit.encode())))
            times.append(codec.seconds * 1e3)
        print(f"  a run of {unit!a}: 1 MB in {times[0]:.0f} ms, 10 MB in {times[1]:.0f} ms")


def time_conversation(codec: Codec, turns: int) -> None:
    text = mixed_text(turns * 4000, seed=turns)
    size = len(text) // (2 * turns)
    messages = [
        {"role": ("user", "assistant")[i % 2], "content": text[i * size : (i + 1) * size]}
        for i in range(2 * turns)
    ]
    codec.chat("render", messages)
    rendering = codec.seconds
    codec.chat("encode_chat", messages)
    first = codec.seconds
    codec.chat("encode_chat", [*messages, {"role": "user", "content": "And then?"}])
    print(
        f"  a chat of {turns * 4} KB: rendered in {rendering * 1e3:.1f} ms, to tokens in "
        f"{first * 1e3:.1f} ms, its next turn in {codec.seconds * 1e3:.1f} ms"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizers", nargs="*", type=Path, help=f"default: that of {REAL_MODEL}")
    parser.add_argument("--template", type=Path, help="default: plain ChatML")
    parser.add_argument("--megabytes", type=int, default=10)
    parser.add_argument("--build", type=Path, default=Path(__file__).parent.parent / "build")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"

    text = mixed_text(arguments.megabytes * 1_000_000)
    template = arguments.template.read_text() if arguments.template else CHATML
    codec = Codec(arguments.build)
    passed = True
    for path in arguments.tokenizers or [Path(hf_hub_download(REAL_MODEL, "tokenizer.json"))]:
        description = path.read_text()
        codec.load(description, template)
        print(f"{path}\n  loaded in {codec.seconds * 1e3:.0f} ms")
        passed &= compare_encoding(codec, description, text)
        time_runs(codec)
        time_conversation(codec, turns=100)
        time_conversation(codec, turns=1000)
    codec.close()
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
