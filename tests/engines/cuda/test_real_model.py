"""A real model, with its outlier activations, through the CUDA kernels on the host twin."""

import pytest
from engines.logits import headgate_logits, mean_divergence

TEXT = (
    "The lighthouse keeper counted the ships. 灯塔看守人数着船。\n"
    "def count(ships):\n    return len(ships)"
)


@pytest.mark.full
def test_the_kernels_match_the_reference_on_the_same_weights(build, real_model):
    from tokenizers import Tokenizer

    tokens = Tokenizer.from_file(str(real_model / "tokenizer.json")).encode(TEXT).ids
    expected = headgate_logits(build, real_model, tokens, device="reference")
    got = headgate_logits(
        build, real_model, tokens, program="logits_twin", device="cuda:0", decode=2
    )
    divergence = mean_divergence(expected, got)
    print(f"{len(tokens)} tokens, mean KL divergence {divergence:.2g}")
    assert divergence <= 1e-4
