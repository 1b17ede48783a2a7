"""Each architecture and setting gives the logits of transformers, however the tokens are fed."""

import json

import numpy as np
import pytest
import torch
import transformers
from engines.checkpoint import models
from engines.checkpoint.models import TOKENS, edit_json, logits_of, make_model, saved
from engines.logits import headgate_logits

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
YARN = {"rope_type": "yarn", "factor": 4.0}
SHORT = {"original_max_position_embeddings": 128}

SCALINGS = {
    "linear": {"rope_type": "linear", "factor": 3.0},
    "llama3": LLAMA3 | SHORT,
    "yarn": YARN | SHORT,
    "yarn_betas": YARN | SHORT | {"beta_fast": 8, "beta_slow": 2, "truncate": False},
    "yarn_attention_factor": YARN | SHORT | {"attention_factor": 0.8},
    "yarn_mscale": YARN | SHORT | {"mscale": 2.0, "mscale_all_dim": 0.5},
}

VARIANTS = {
    "tied": ("llama", {"tie_word_embeddings": True}),
    "biases": ("llama", {"attention_bias": True}),
    "biases_and_head_norms": ("qwen3", {"attention_bias": True}),
    "heads_of_96": ("qwen3", {"head_dim": 96, "num_key_value_heads": 6}),
    "normalized_experts": ("qwen3_moe", {"norm_topk_prob": True}),
    "a_dense_layer": ("qwen3_moe", {"mlp_only_layers": [1]}),
    "experts_every_other_layer": ("qwen3_moe", {"decoder_sparse_step": 2}),
    "ungrouped_value_heads": ("qwen3_5_text", {"linear_num_value_heads": 2}),
    "three_taps": ("qwen3_5_text", {"linear_conv_kernel_dim": 3}),
    "gated_biases": ("qwen3_5_text", {"attention_bias": True, "head_dim": 256}),
    "partial_yarn": ("qwen3_5_text", {"rope_parameters": YARN | SHORT, "head_dim": 128}),
}


def assert_close(build, folder, expected, **options):
    got = headgate_logits(build, folder, TOKENS, **options)
    np.testing.assert_allclose(got, expected, rtol=0, atol=5e-4, err_msg=str(options))


@pytest.mark.parametrize("architecture", models.ARCHITECTURES)
def test_logits_match_through_prefill_chunks_and_decode(build, tmp_path, architecture):
    model = make_model(architecture)
    folder, expected = saved(model, tmp_path), logits_of(model)
    for device in ["reference", "cpu"]:
        for feeding in [{}, {"chunk": 37}, {"chunk": 2}, {"decode": 64}]:
            assert_close(build, folder, expected, device=device, **feeding)


@pytest.mark.parametrize("variant", VARIANTS)
def test_settings_are_honoured(build, tmp_path, variant):
    architecture, changes = VARIANTS[variant]
    model = make_model(architecture, **json.loads(json.dumps(changes)))
    assert_close(build, saved(model, tmp_path), logits_of(model), decode=8)


@pytest.mark.parametrize("scaling", SCALINGS)
def test_rope_scalings_match_in_both_notations(build, tmp_path, scaling):
    model = make_model("llama", rope_parameters=SCALINGS[scaling] | {"rope_theta": 500.0})
    folder, expected = saved(model, tmp_path), logits_of(model)
    assert_close(build, folder, expected, decode=8)
    old = {key.replace("rope_type", "type"): value for key, value in SCALINGS[scaling].items()}
    edit_json(folder / "config.json", rope_parameters=None, rope_scaling=old, rope_theta=500)
    assert_close(build, folder, expected, decode=8)


@pytest.mark.parametrize("architecture", ["qwen3_moe", "qwen3_5_moe_text"])
def test_experts_load_stacked_and_one_by_one(build, tmp_path, architecture):
    model = make_model(architecture)
    folder, expected = saved(model, tmp_path), logits_of(model)
    assert any(name.endswith("gate_up_proj") for name in model.state_dict())
    for tensors in [model.state_dict(), models.with_separate_experts(model.state_dict())]:
        models.write_tensors(folder, tensors)
        assert_close(build, folder, expected)


@pytest.mark.parametrize("architecture", ["qwen3_5", "qwen3_5_moe"])
def test_the_text_part_of_a_multimodal_checkpoint_runs(build, tmp_path, architecture):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        architecture,
        text_config=models.make_config(f"{architecture}_text").to_dict(),
        vision_config=vision | {"out_hidden_size": 78},
    )
    model = models.randomize(transformers.AutoModelForImageTextToText.from_config(config))
    tensors = models.read_tensors(saved(model, tmp_path))
    assert any(name.startswith("model.visual.") for name in tensors)
    models.write_tensors(tmp_path, tensors | {"mtp.fc.weight": torch.ones(78, 156)})
    assert_close(build, tmp_path, logits_of(model), decode=8)

    def as_transformers_5_4_saves(name):
        name = name.replace("language_model.", "language_model." * 3)
        return name.replace("model.visual.", "model.language_model.visual.")

    models.write_tensors(tmp_path, {as_transformers_5_4_saves(k): v for k, v in tensors.items()})
    assert_close(build, tmp_path, logits_of(model), decode=8)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_16_bit_checkpoints_run(build, tmp_path, dtype):
    saved(make_model("qwen3_5_moe_text").to(dtype), tmp_path, max_shard_size="200KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    models.assert_same_logits(build, tmp_path, models.load_model(tmp_path))


@pytest.mark.parametrize("quantize", ["q8", "q4"])
def test_a_model_quantised_at_load_runs_as_its_rounded_weights_do(build, tmp_path, quantize):
    model = make_model("qwen3_5_text")
    rounded = models.read_model(build, saved(model, tmp_path), quantize)["matrices"]
    for name, matrix in rounded.items():
        model.get_parameter(name).numpy()[:] = matrix
    models.assert_same_logits(build, tmp_path, model, quantize=quantize)
