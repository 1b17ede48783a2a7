"""Seeded mixed text, and tokenizers of each family trained on it."""

import json
import random
import sysconfig
from functools import cache
from itertools import accumulate
from pathlib import Path

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

CHINESE = (
    "网关 收到 请求 之后 先 把 消息 变成 提示词 再 交给 最 合适 的 引擎 如果 所有 都 很 忙 "
    "就 排队 或者 送到 云端 模型 缓存 可以 让 下一轮 对话 更快 ， ， 。 ？ 、 「 」 了 是 在"
)
ODD_PIECES = [
    *(
        "🦊",
        "👩‍👩‍👧",
        "🇯🇵",
        "❤️",
        "👍🏽",
        "🫨",
        "e\u0301",
        "a\u0323\u0307",
        "\u212b",
        "\u1100\u1161\u11a8",
    ),
    *(
        "한국어",
        "हिन्दी",
        "ภาษาไทย",
        "العَرَبِيَّة",
        "Привет",
        "がぎぐ",
        "か\u3099",
        "Việt",
        "ſ",
        "ß",
        "İ",
    ),
    *(" ", "  ", "\t", "\n", "\r\n", "\n\n", "\x0b", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"),
    *("'s", "'S", "'LL", "'ve", "'", "1", "12345", "3.14", "٣", "Ⅷ", "½", "\x00", "\x04", "\x1c"),
    *("a", "the", "Word", "_", "-", "!", "...", "<", ">", "/", "\ufeff", "\ufffd", "\U0010ffff"),
    *("<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>", "<|im_", "<tool_call>"),
]
RUN_UNITS = ["a", " ", "\n", "=", "0", "哈", "😂", "ab", " \n", "\u0301", "\u0301\u0323", "<", "\t"]


def mixed_text(size: int, seed: int = 0) -> str:
    """At least `size` bytes of English, code, Chinese, emoji, odd characters and long runs."""
    rng = random.Random(seed)
    library = Path(sysconfig.get_path("stdlib"))
    code = sorted(library.glob("*.py"))
    prose = (Path(__file__).parents[3] / "LICENSE").read_text()
    words = CHINESE.split() + [
        chr(0x4E00 + i) for i in random.Random(0).sample(range(0x5200), 3000)
    ]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def excerpt(text: str) -> str:
        start = rng.randrange(len(text) + 1)
        return text[start : start + 4000]

    makers = [
        lambda: excerpt(rng.choice(code).read_text()),
        lambda: excerpt(prose),
        lambda: "".join(rng.choices(words, cum_weights=zipf, k=700)),
        lambda: "".join(chr(rng.randrange(0x1F300, 0x1F650)) for _ in range(100)),
        lambda: "".join(rng.choices(ODD_PIECES, k=300)),
        lambda: rng.choice(RUN_UNITS) * int(10 ** rng.uniform(1, 4)),
    ]
    pieces = []
    while size > 0:
        pieces.append(rng.choices(makers, weights=[4, 1, 2, 1, 1, 1])[0]())
        size -= len(pieces[-1].encode())
    return "".join(pieces)


CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "qwen2": rf"{CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
    "qwen3.5": rf"{CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?[\p{{L}}\p{{M}}]+|\p{{N}}"
    rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}",
    "llama3": rf"{CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,3}}"
    rf"| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}",
}
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|begin_of_text|>", "<|eot_id|>"]
MARKUP = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>"]


@cache
def trained_tokenizer(family: str) -> str:
    """A tokenizer.json with the family's pipeline and a vocabulary of its own."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=family == "llama3"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(PATTERNS[family]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    if family != "llama3":
        tokenizer.normalizer = normalizers.NFC()
    trainer = trainers.BpeTrainer(
        vocab_size=6000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        max_token_length=64,
        show_progress=False,
    )
    tokenizer.train_from_iterator([mixed_text(400_000, seed=99)], trainer)
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(token, normalized=False) for token in MARKUP])
    if family != "llama3":
        return str(tokenizer.to_str())

    bos = "<|begin_of_text|>"
    template = processors.TemplateProcessing(
        single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
    )
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    # Llama 3 lists every way to cut a token in two, so a merge can make a pair that outranks it.
    # Leaving some tokens without a merge gives `ignore_merges` an effect.
    description = json.loads(tokenizer.to_str())
    vocabulary = description["model"]["vocab"]
    description["model"]["merges"] = [
        f"{token[:cut]} {token[cut:]}"
        for token in sorted(vocabulary, key=vocabulary.get)
        for cut in range(1, len(token))
        if token[:cut] in vocabulary and token[cut:] in vocabulary and vocabulary[token] % 11
    ]
    return json.dumps(description)
