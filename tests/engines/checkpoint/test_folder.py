"""Folders as transformers saves them: what is read from them, and what is refused."""

import json
import os
import shutil
import struct

import gguf
import numpy as np
import pytest
import tokenizers
import torch
import transformers
from engines.checkpoint import models
from engines.checkpoint.models import Refused, edit_json, read_generation, read_model


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    names = ["llama", "qwen3_5_moe_text"]
    return {n: models.saved(models.make_model(n), tmp_path_factory.mktemp(n)) for n in names}


@pytest.fixture
def llama(originals, tmp_path):
    return shutil.copytree(originals["llama"], tmp_path / "llama")


@pytest.fixture
def hybrid(originals, tmp_path):
    return shutil.copytree(originals["qwen3_5_moe_text"], tmp_path / "hybrid")


def quantized(method, **settings):
    return {"quantization_config": {"quant_method": method, "bits": 4} | settings}


def compressed(**weights):
    return quantized("compressed-tensors", config_groups={"g": {"weights": weights}})


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"model_type": "gemma3"}, "model_type"),
        ({"hidden_size": None}, "hidden_size"),
        ({"hidden_size": "78"}, "hidden_size"),
        ({"hidden_size": 78.5}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"head_dim": 80}, "head_dim"),
        ({"head_dim": 512}, "head_dim"),
        ({"head_dim": None}, "head_dim"),
        ({"num_key_value_heads": 4}, "num_attention_heads"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"rope_interleaved": True}, "rope_interleaved"),
        ({"is_causal": False}, "is_causal"),
        ({"sliding_window": 64}, "sliding_window"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "layer_types"),
        ({"layer_types": ["full_attention"]}, "layer_types"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.type"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "rope_parameters.rope_type"),
        ({"rope_parameters": {"rope_type": "linear"}}, "rope_parameters.factor"),
        ({"dual_chunk_attention_config": {"chunk_size": 64}}, "dual_chunk_attention_config"),
        ({"quantization": {"bits": 4}}, "quantization"),
        (quantized("bitsandbytes"), "quant_method"),
        (quantized("gptq", bits=3), "bits"),
        (quantized("gptq", group_size=24), "group_size"),
        (quantized("gptq", checkpoint_format="marlin"), "checkpoint_format"),
        (quantized("gptq", rotation="hadamard"), "rotation"),
        (quantized("gptq", dynamic={"+:up": {"bits": 2}}), "up.bits"),
        (quantized("awq", version="gemv"), "version"),
        (quantized("auto-round", packing_format="auto_round:fake"), "packing_format"),
        (quantized("auto-round", packing_format="auto_round", data_type="mx_fp"), "data_type"),
        (quantized("modelopt", quant_algo="NVFP4_AWQ"), "quant_algo"),
        (quantized("fp8", fmt="e5m2"), "fmt"),
        (quantized("compressed-tensors", format="marlin-24"), "format"),
        (
            quantized("compressed-tensors", sparsity_config={"format": "sparse-24-bitmask"}),
            "sparsity_config.format",
        ),
        (
            quantized("compressed-tensors", transform_config={"config_groups": {"u": {}}}),
            "transform_config.config_groups",
        ),
        (compressed(type="float", num_bits=4, group_size=32), "weights.group_size"),
        (compressed(num_bits=2), "weights.num_bits"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused_by_name(build, llama, changes, name):
    edit_json(llama / "config.json", **changes)
    with pytest.raises(Refused, match=rf"config.json: \S*{name} is"):
        read_model(build, llama)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("linear_key_head_dim", 48),
        ("linear_value_head_dim", 288),
        ("linear_num_value_heads", 5),
        ("linear_conv_kernel_dim", 9),
        ("attn_output_gate", False),
        ("num_experts_per_tok", 8),
        ("norm_topk_prob", False),
        ("mlp_only_layers", [0]),
    ],
)
def test_hybrid_settings_past_the_limits_are_refused_by_name(build, hybrid, name, value):
    edit_json(hybrid / "config.json", **{name: value})
    with pytest.raises(Refused, match=f"config.json: {name} is"):
        read_model(build, hybrid)


@pytest.mark.parametrize(
    "changes", [{"sliding_window": 64, "use_sliding_window": False}, {"sliding_window": 512}]
)
def test_a_window_that_never_applies_is_accepted(build, llama, changes):
    edit_json(llama / "config.json", **changes)
    assert read_model(build, llama)["context"] == 512


def test_yarn_extends_the_context(build, llama):
    yarn = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 400}
    edit_json(llama / "config.json", rope_scaling=yarn)
    assert read_model(build, llama)["context"] == 1600


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        (f"{UP}.weight", None, "is missing"),
        ("lm_head.weight", None, "is missing"),
        (f"{UP}.weight", torch.ones(78, 203), r"has the shape \[78, 203\].* \[203, 78\]"),
        (f"{UP}.weight", torch.ones(203, 78).double(), "has the type F64"),
        (f"{UP}.weight", torch.ones(203, 78).char(), "has the type I8, but there is no quant"),
        ("model.norm.weight", torch.ones(78).int(), "has the type I32"),
        (f"{UP}.bias", torch.ones(203), "has no place"),
        (f"{UP}.pre_quant_scale", torch.ones(78), "has no place"),
        ("model.layers.2.input_layernorm.weight", torch.ones(78), "has no place"),
    ],
)
def test_wrong_tensors_are_refused_by_name(build, llama, name, tensor, message):
    tensors = models.read_tensors(llama) | {name: tensor}
    models.write_tensors(llama, {key: t for key, t in tensors.items() if t is not None})
    with pytest.raises(Refused, match=f"tensor {name} {message}"):
        read_model(build, llama)


def test_damaged_weights_are_refused(build, llama):
    path = llama / "model.safetensors"
    whole = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", whole)[0]

    def with_norm(**changes):
        header = json.loads(whole[8:end])
        header["model.norm.weight"] |= changes
        text = json.dumps(header).encode()
        return struct.pack("<Q", len(text)) + text + whole[end:]

    for content, message in [
        (b"", "truncated"),
        (whole[:100], "truncated: it ends inside its header"),
        (whole[:-1], "tensor model.norm.weight .* truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (whole[:8] + b"[" + whole[9:], "header of .* is not valid JSON"),
        (with_norm(dtype="F4"), "model.norm.weight.dtype is"),
        (with_norm(shape=[77]), "model.norm.weight.data_offsets is"),
        (with_norm(shape=[2**40, 2**40]), "model.norm.weight has the impossible shape"),
        (with_norm(data_offsets=[4, 316]), "model.norm.weight overlaps"),
    ]:
        path.write_bytes(content)
        with pytest.raises(Refused, match=message):
            read_model(build, llama)


def test_missing_and_odd_files_are_refused_by_name(build, llama):
    def assert_refused(path, message):
        with pytest.raises(Refused, match=message):
            read_model(build, path)

    assert_refused(llama / "absent", "absent does not exist")
    assert_refused(llama / "model.safetensors", "name its folder")
    (llama / "model.safetensors").unlink()
    assert_refused(llama, "has no model.safetensors")
    os.mkfifo(llama / "pipe")
    for shard, message in [
        ("two.safetensors", "cannot open .*two.safetensors"),
        ("../one.safetensors", "weight_map.x is"),
        ("pipe", "pipe is not a regular file"),
    ]:
        index = {"weight_map": {"x": shard}}
        (llama / "model.safetensors.index.json").write_text(json.dumps(index))
        assert_refused(llama, message)
    (llama / "config.json").write_text("[" * 100_000)
    assert_refused(llama, "config.json is not valid JSON")
    os.truncate(llama / "config.json", 2**30)
    assert_refused(llama, "config.json has 1073741824 bytes; the limit is")


@pytest.mark.parametrize("same", [True, False])
def test_a_stored_output_matrix_is_tied_only_if_it_equals_the_embedding(build, llama, same):
    edit_json(llama / "config.json", tie_word_embeddings=True)
    if same:
        tensors = models.read_tensors(llama)
        output = tensors["model.embed_tokens.weight"].clone()
        models.write_tensors(llama, tensors | {"lm_head.weight": output})
    theirs = models.load_model(llama)
    assert torch.equal(theirs.lm_head.weight, theirs.model.embed_tokens.weight) == same
    assert read_model(build, llama)["tied_output"] == same


def test_quantising_spares_the_sensitive_matrices_and_narrows_the_cache(build, hybrid):
    assert read_model(build, hybrid)["cache"] == "f32"
    for quantize, bits in [("q8", 8), ("q4", 4)]:
        model = read_model(build, hybrid, quantize)
        assert model["cache"] == "f16"
        for name, got in model["bits"].items():
            spared = name.split(".")[-2] in ["gate", "shared_expert_gate", "in_proj_a", "in_proj_b"]
            assert got == (32 if spared else bits if ".layers." in name else 8), name


@pytest.mark.parametrize(
    ("quantize", "kind", "ratio"), [("q4", "Q4_0", 0.97), ("q8", "Q8_0", 1.01)]
)
def test_quantising_is_as_close_as_ggufs(build, tmp_path, quantize, kind, ratio):
    folder = models.saved(models.make_model("llama", models.BLOCKS).bfloat16(), tmp_path)
    weight = models.read_tensors(folder)[f"{UP}.weight"].float().numpy()
    ours = read_model(build, folder, quantize)["matrices"][f"{UP}.weight"]
    kind = gguf.GGMLQuantizationType[kind]
    theirs = gguf.dequantize(gguf.quantize(weight, kind), kind)
    assert np.std(ours - weight) < ratio * np.std(theirs - weight)


def test_the_real_models_text_settings_are_those_of_transformers(build, real_model):
    ours = read_generation(build, real_model)
    theirs = transformers.AutoTokenizer.from_pretrained(real_model)
    assert ours["tokenizer"] == (real_model / "tokenizer.json").read_text()
    assert ours["chat_template"] == theirs.chat_template
    assert ours["named_tokens"] == theirs.special_tokens_map
    assert ours["stop_tokens"] == [theirs.eos_token_id]
    assert ours["token_count"] == len(theirs)


@pytest.fixture
def chat(llama):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "c": 2}, []))
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save(str(llama / "tokenizer.json"))
    (llama / "tokenizer_config.json").write_text("{}")
    return llama


def test_stop_tokens_and_sampling_come_from_generation_config(build, chat):
    sampling = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "repetition_penalty": 1.25}
    edit_json(chat / "generation_config.json", eos_token_id=[1, 0], min_p=None, **sampling)
    edit_json(chat / "tokenizer_config.json", eos_token={"content": "<end>"})
    expected = sampling | {"min_p": 0, "stop_tokens": [0, 1, 3], "token_count": 4}
    assert read_generation(build, chat).items() >= expected.items()
    edit_json(chat / "generation_config.json", do_sample=False)
    assert read_generation(build, chat)["temperature"] == 0
    edit_json(chat / "generation_config.json", eos_token_id=331)
    with pytest.raises(Refused, match="generation_config.json: eos_token_id is 331"):
        read_generation(build, chat)
    (chat / "generation_config.json").unlink()
    assert read_generation(build, chat)["stop_tokens"] == [2, 3]


def test_tokens_that_only_tokenizer_config_adds_are_kept(build, chat):
    decoder = {"3": {"content": "<end>", "special": True}, "4": {"content": "<think>"}}
    edit_json(chat / "tokenizer_config.json", added_tokens_decoder=decoder)
    theirs = transformers.PreTrainedTokenizerFast.from_pretrained(chat)
    settings = read_generation(build, chat)
    ours = tokenizers.Tokenizer.from_str(settings["tokenizer"])
    assert ours.encode("a<think><end>").ids == theirs.encode("a<think><end>") == [0, 4, 3]
    assert settings["token_count"] == len(theirs)


def test_the_chat_template_is_found_where_transformers_finds_it(build, chat):
    assert read_generation(build, chat)["chat_template"] == ""
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "listed"}]
    edit_json(chat / "tokenizer_config.json", chat_template=named)
    assert read_generation(build, chat)["chat_template"] == "listed"
    (chat / "chat_template.jinja").write_text("own file")
    assert read_generation(build, chat)["chat_template"] == "own file"


def test_files_saved_on_windows_load(build, chat):
    (chat / "special_tokens_map.json").write_text('{\n"bos_token": "a"\n}')
    for path in chat.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    settings = read_generation(build, chat)
    assert settings["named_tokens"] == {"bos_token": "a"}
    assert json.loads(settings["tokenizer"])["model"]["type"] == "BPE"
