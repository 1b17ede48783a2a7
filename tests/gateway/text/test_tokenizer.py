"""Token ids against the `tokenizers` library."""

import json
import random
import unicodedata

import pytest
from gateway.text.codec_client import CodecError
from gateway.text.corpus import ODD_PIECES, PATTERNS, RUN_UNITS, mixed_text, trained_tokenizer
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Sequence, Split

# The other planes are unassigned or for private use.
ASSIGNED_PLANES = [
    chr(c) for c in (*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200))
]
BYTES = ByteLevel(add_prefix_space=False, use_regex=False)


@pytest.fixture(params=["smollm2", "gpt2", *PATTERNS])
def reference(request, codec):
    """Each family's tokenizer, loaded on both sides."""
    if request.param in PATTERNS:
        text = trained_tokenizer(request.param)
    elif request.param == "smollm2":
        text = (request.getfixturevalue("real_model") / "tokenizer.json").read_text()
    else:
        with open(hf_hub_download("openai-community/gpt2", "tokenizer.json")) as file:
            text = file.read()
    codec.load(text)
    return Tokenizer.from_str(text)


def assert_same_ids(codec, reference, text):
    ours, theirs = codec.encode(text), reference.encode_batch_fast([text])[0].ids
    if ours != theirs:
        pairs = zip([*ours, None], [*theirs, None], strict=False)
        at = next(i for i, (a, b) in enumerate(pairs) if a != b)
        near = slice(max(at - 3, 0), at + 6)
        pytest.fail(f"{ours[near]} != {theirs[near]} in {ascii(reference.decode(theirs[near]))}")


def byte_tokenizer(merges=()):
    vocabulary = sorted(ByteLevel.alphabet()) + sorted({a + b for a, b in merges})
    tokenizer = Tokenizer(models.BPE({t: i for i, t in enumerate(vocabulary)}, list(merges)))
    tokenizer.pre_tokenizer = BYTES
    return tokenizer


@pytest.mark.parametrize("size", [500_000, pytest.param(10_000_000, marks=pytest.mark.full)])
def test_mixed_text_gives_the_same_ids(codec, reference, size):
    assert_same_ids(codec, reference, mixed_text(size))


def test_short_odd_texts_give_the_same_ids(codec, reference):
    rng = random.Random(1)
    for _ in range(1000):
        assert_same_ids(codec, reference, "".join(rng.choices(ODD_PIECES, k=rng.randrange(8))))


@pytest.mark.parametrize("count", [10_001, pytest.param(1_000_001, marks=pytest.mark.full)])
def test_long_runs_give_the_same_ids(codec, reference, count):
    for unit in RUN_UNITS:
        assert_same_ids(codec, reference, f"x{unit * count}x")


def test_random_tokens_stream_as_the_library_decodes_them(codec, reference):
    rng = random.Random(2)
    size = reference.get_vocab_size()
    choices = [range(300), range(size), range(size - 12, size)]
    tokens = [rng.choice(rng.choice(choices)) for _ in range(20_000)] + [reference.token_to_id("a")]
    assert codec.decode(tokens) == reference.decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\s",
        r"\S",
        r"\d",
        r"\p{N}",
        r"\p{M}",
        r"\p{P}",
        r"\p{S}",
        r"\p{Lu}",
        r"\p{Ll}",
        r"\P{L}",
        ".",
    ],
)
def test_a_class_holds_the_same_characters(codec, pattern):
    tokenizer = byte_tokenizer()
    tokenizer.pre_tokenizer = Sequence([Split(Regex(pattern + "+"), "removed", invert=True), BYTES])
    codec.load(tokenizer.to_str())
    assert_same_ids(codec, tokenizer, "".join(ASSIGNED_PLANES))


def test_digits_are_the_same_characters(codec):
    # "a" merges with a following byte unless a cut lies between them.
    tokenizer = byte_tokenizer([("a", byte) for byte in sorted(ByteLevel.alphabet())])
    tokenizer.pre_tokenizer = Sequence([Digits(individual_digits=True), BYTES])
    codec.load(tokenizer.to_str())
    assert_same_ids(codec, tokenizer, "a".join(c for c in ASSIGNED_PLANES if c < "\U00020000"))


def test_every_character_normalises_the_same(codec):
    tokenizer = byte_tokenizer()
    tokenizer.normalizer = normalizers.NFC()
    codec.load(tokenizer.to_str())
    rng = random.Random(3)
    marks = [c for c in ASSIGNED_PLANES if unicodedata.combining(c)]
    parts = [
        unicodedata.normalize("NFD", c) for c in ASSIGNED_PLANES if unicodedata.decomposition(c)
    ]
    jamo = [chr(c) for c in range(0x1100, 0x1200)] + ["가", "각"] * 30
    for pieces in (
        ASSIGNED_PLANES,
        [f"a\u0345{c}\u0334" for c in ASSIGNED_PLANES if c < "\U00020000"],
        parts,
        rng.choices(parts + marks * 3 + ["\u0301", "\u0323", "\u0308"] * 1000, k=100_000),
        rng.choices(jamo, k=50_000),
    ):
        text = "".join(pieces)
        ours = codec.decode(codec.encode(text)).encode()
        assert ours == tokenizer.normalizer.normalize_str(text).encode()


def test_merges_in_any_order_give_the_same_ids(codec):
    rng = random.Random(4)
    for _ in range(60):
        tokens, merges = ["a", "b", "c"], []
        for _ in range(rng.randrange(1, 40)):
            merges.append((rng.choice(tokens), rng.choice(tokens[:6])))
            tokens.append("".join(merges[-1]))
        rng.shuffle(merges)
        tokenizer = byte_tokenizer(merges)
        codec.load(tokenizer.to_str())
        for count in [1, 1, 1, 2, 5, 10, 20, 40, 100, 400]:
            assert_same_ids(codec, tokenizer, "".join(rng.choices(tokens, k=count)))


def test_added_tokens_obey_their_flags(codec):
    rng = random.Random(5)
    spellings = ["<a>", "<a>>", "ab", "abc", "b c", "[M]", "n\u0303o", "中"]
    for round_number in range(60):
        tokenizer = byte_tokenizer()
        tokenizer.normalizer = rng.choice([normalizers.NFC(), normalizers.Sequence([])])
        rstrip = round_number % 2 == 0
        for spelling in spellings if rstrip else [*spellings, "  ", " \n"]:
            flags = {
                f: rng.random() < 0.4 for f in ("single_word", "lstrip", "normalized", "special")
            }
            tokenizer.add_tokens(
                [AddedToken(spelling, rstrip=rstrip and rng.random() < 0.5, **flags)]
            )
        codec.load(tokenizer.to_str())
        pieces = [*spellings, "ño", " ", " ", "\n", "\u3000", "x", "_", "-", "1", "\u0338", "Ⓐ"]
        for _ in range(30):
            assert_same_ids(codec, tokenizer, "".join(rng.choices(pieces, k=12)))


@pytest.mark.parametrize(
    "steps",
    [
        [ByteLevel(add_prefix_space=True, use_regex=True)],
        [Digits(individual_digits=False), ByteLevel(add_prefix_space=True, use_regex=False)],
        [Split(".", "isolated"), Split(" ", "removed"), BYTES],
        [Split(Regex(r"[一-龥]+|\p{N}{1,3}"), "isolated", invert=True), BYTES],
    ],
)
def test_other_splitting_rules_give_the_same_ids(codec, steps):
    tokenizer = Tokenizer.from_str(trained_tokenizer("qwen2"))
    tokenizer.pre_tokenizer = Sequence(steps)
    codec.load(tokenizer.to_str())
    assert_same_ids(codec, tokenizer, mixed_text(100_000))


def split_step(regex, behavior="Isolated"):
    step = {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": False}
    return {"type": "Sequence", "pretokenizers": [step, {"type": "ByteLevel"}]}


@pytest.mark.parametrize(
    ("path", "value", "named"),
    [
        ("model.type", "Unigram", 'model.type "Unigram"'),
        ("model.dropout", 0.1, "model.dropout"),
        ("model.end_of_word_suffix", "</w>", "model.end_of_word_suffix"),
        ("model.continuing_subword_prefix", "##", "model.continuing_subword_prefix"),
        ("model", {"vocab": {"a": 0}, "merges": [], "byte_fallback": True}, "model.byte_fallback"),
        ("model", {"vocab": {"a": 0}, "merges": [], "unk_token": "a"}, "model.unk_token"),
        ("model.vocab", {"a": 0, "b": 0}, "id 0 to two tokens"),
        ("model.vocab", {"a": 2**40}, 'the id of "a"'),
        ("model.vocab", [], "model.vocab must be an object"),
        ("model.merges", ["a zz"], 'model.merges[0] ("a" + "zz")'),
        ("model.merges", [["a"]], "model.merges[0]"),
        ("normalizer", {"type": "NFKC"}, 'normalizer.type "NFKC"'),
        ("pre_tokenizer", {"type": "Metaspace"}, 'pre_tokenizer.type "Metaspace"'),
        ("pre_tokenizer", None, "ByteLevel"),
        ("pre_tokenizer", split_step("a", "MergedWithNext"), 'behavior "MergedWithNext"'),
        ("pre_tokenizer", split_step(r"\h+"), r'"\h"'),
        ("pre_tokenizer", split_step(r"\p{Han}"), r'"\p{Han}"'),
        ("pre_tokenizer", split_step(r"[a&&[^b]]"), '"&&"'),
        ("pre_tokenizer", split_step(r"a{1,3}+"), '"{1,3}+"'),
        ("pre_tokenizer", split_step(r"a*"), "can match empty text"),
        ("pre_tokenizer", split_step(r"(a"), "parenthesis"),
        ("post_processor", {"type": "BertProcessing"}, 'post_processor.type "BertProcessing"'),
        ("decoder", {"type": "ByteFallback"}, 'decoder.type "ByteFallback"'),
        ("added_tokens", [{"id": 5, "content": "<x>"}], 'added_tokens[0] ("<x>")'),
        ("added_tokens", [{"id": 300, "content": ""}], "added_tokens[0].content"),
    ],
)
def test_what_is_unsupported_or_inconsistent_is_refused_by_name(codec, path, value, named):
    description = json.loads(byte_tokenizer().to_str())
    section, _, key = path.rpartition(".")
    (description[section] if section else description)[key] = value
    with pytest.raises(CodecError) as error:
        codec.load(json.dumps(description))
    assert error.value.kind == "tokenizer"
    assert named in str(error.value)


def test_a_pattern_that_backtracks_without_end_is_an_error(codec):
    description = json.loads(byte_tokenizer().to_str())
    codec.load(json.dumps({**description, "pre_tokenizer": split_step(r"(?:a|aa)+[bc]")}))
    with pytest.raises(CodecError, match="limit"):
        codec.encode("a" * 80)
