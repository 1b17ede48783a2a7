"""Quantised safetensors, written by compressed-tensors, by transformers or from a description."""

import copy
from types import SimpleNamespace

import pytest
import torch
from compressed_tensors import ModelCompressor
from compressed_tensors import quantization as ct
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32
from compressed_tensors.quantization.quant_scheme import PRESET_SCHEMES
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from engines.checkpoint import models
from engines.checkpoint.models import Refused
from engines.checkpoint.quantized import assert_loads_as, by_description, grid, quantize_model
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

CHANNELS = {"num_bits": 8, "strategy": "channel"}

SCHEMES = {
    "W4A16": PRESET_SCHEMES["W4A16"],
    "W4A16_ASYM": PRESET_SCHEMES["W4A16_ASYM"],
    "W8A16_ASYM": {"weights": {"num_bits": 8, "group_size": 32, "symmetric": False}},
    "W4A16_CHANNEL": {"weights": CHANNELS | {"num_bits": 4}},
    "W4A16_TENSOR_ASYM": {"weights": {"num_bits": 4, "strategy": "tensor", "symmetric": False}},
    "W8A8": PRESET_SCHEMES["W8A8"],
    "W8A8_ASYM": PRESET_SCHEMES["W8A8"] | {"weights": CHANNELS | {"symmetric": False}},
    "FP8": PRESET_SCHEMES["FP8"],
    "FP8_DYNAMIC": PRESET_SCHEMES["FP8_DYNAMIC"],
    "FP8_BLOCK": PRESET_SCHEMES["FP8_BLOCK"],
    "NVFP4": PRESET_SCHEMES["NVFP4"],
}


def observe(module):
    """Sets the scales from the weights' range, as llm-compressor does."""
    arguments, weight = module.quantization_scheme.weights, module.weight
    down, across = torch.atleast_2d(module.weight_scale).shape
    block = arguments.block_structure or [weight.shape[0] // down, weight.shape[1] // across]
    pool = torch.nn.MaxPool2d(tuple(block), ceil_mode=True)
    factor = None
    if hasattr(module, "weight_global_scale"):
        factor = module.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(
        -pool(-weight[None])[0], pool(weight[None])[0], arguments, factor
    )
    module.weight_scale.data = scale.reshape(module.weight_scale.shape)
    if hasattr(module, "weight_zero_point"):
        module.weight_zero_point.data = zero.reshape(module.weight_zero_point.shape)


def compress(folder, model, groups):
    """Returns a folder with the values that compressed-tensors gets back."""
    quantized = copy.deepcopy(model)
    ct.apply_quantization_config(quantized, ct.QuantizationConfig(config_groups=groups))
    modules = {n: m for n, m in quantized.named_modules() if hasattr(m, "weight_scale")}
    values = {}
    for name, module in modules.items():
        observe(module)
        values[f"{name}.weight"] = ct.fake_quantize(
            module.weight,
            module.weight_scale,
            getattr(module, "weight_zero_point", None),
            module.quantization_scheme.weights,
            global_scale=getattr(module, "weight_global_scale", None),
        )
    compressor = ModelCompressor.from_pretrained_model(quantized)
    compressor.compress_model(quantized)
    compressor.update_config(models.saved(quantized, folder))
    # Decompression gives the same values, but rounds those of NVFP4 to 16 bits.
    compressor.decompress_model(quantized)
    for name, module in modules.items():
        torch.testing.assert_close(
            module.weight.float(), values[f"{name}.weight"], rtol=0.01, atol=0
        )
    model.load_state_dict(values, strict=False)
    return models.saved(model, folder / "plain")


def scheme(name, *targets):
    return ct.QuantizationScheme(targets=list(targets), **copy.deepcopy(SCHEMES[name]))


@pytest.mark.parametrize("name", SCHEMES)
def test_compressed_tensors(build, tmp_path, name):
    group = scheme(name, "Linear")
    plain = compress(tmp_path, models.make_model("qwen3", models.BLOCKS), {"all": group})
    assert_loads_as(build, tmp_path, plain, {group.weights.num_bits})


@pytest.mark.parametrize("name", ["W4A16_CHANNEL", "W8A8", "FP8_BLOCK"])
def test_compressed_tensors_with_partial_words_groups_and_blocks(build, tmp_path, name):
    group = scheme(name, "Linear")
    plain = compress(tmp_path, models.make_model("llama"), {"all": group})
    assert_loads_as(build, tmp_path, plain, {group.weights.num_bits})


def test_compressed_tensors_of_mixed_precision(build, tmp_path):
    groups = {
        "mixers": scheme("FP8_DYNAMIC", "re:.*attn.*proj(_qkv|_z)?$"),
        "inner": scheme("NVFP4", "re:.*(gate|up)_proj$"),
        "outer": scheme("W4A16_ASYM", "re:.*down_proj$"),
    }
    plain = compress(tmp_path, models.make_model("qwen3_5_text", models.BLOCKS), groups)
    assert_loads_as(build, tmp_path, plain, {4, 8})


def test_compressed_tensors_in_act_order(build, tmp_path):
    def quantize(name, weight):
        scales, _, groups = grid(weight, 4, 128, symmetric=True, shuffled=True)
        codes = (weight / scales[:, groups]).round().clamp(-8, 7).char()
        parts = {"weight_packed": pack_to_int32(codes, 4), "weight_scale": scales}
        return parts | {"weight_g_idx": groups}, scales[:, groups] * codes

    weights = {"num_bits": 4, "strategy": "group", "group_size": 128, "actorder": "group"}
    settings = {"quant_method": "compressed-tensors", "config_groups": {"g": {"weights": weights}}}
    assert_loads_as(build, tmp_path, quantize_model(tmp_path, "qwen2", settings, quantize), {4})


def test_block_fp8_with_experts(build, tmp_path):
    config = FineGrainedFP8Config()
    owner = SimpleNamespace(quantization_config=config)

    def quantize(_, weight):
        parts = Fp8Quantize(owner).convert({"m.weight": weight})
        values = Fp8Dequantize(owner)._dequantize_one(*parts.values())
        return {name.removeprefix("m."): tensor for name, tensor in parts.items()}, values

    plain = quantize_model(tmp_path, "qwen3_5_moe_text", config.to_dict(), quantize)
    assert_loads_as(build, tmp_path, plain, {8})


def described(folder, packing, bits, group, symmetric, shuffled=False, model="llama", **changes):
    settings = {"quant_method": packing.removesuffix("_v2"), "bits": bits, "group_size": group}
    if packing != "awq":
        settings |= {"checkpoint_format": packing, "sym": symmetric, "desc_act": shuffled}

    def quantize(_, weight):
        return by_description(packing, weight, bits, group, symmetric, shuffled)

    return quantize_model(folder, model, settings, quantize, **changes)


@pytest.mark.parametrize(
    ("case", "changes"),
    [
        (("gptq", 4, 128, True), {"vocab_size": 2112}),  # several strips of rows
        (("gptq", 8, -1, False), {}),
        (("gptq_v2", 4, 128, False, True), {"intermediate_size": 160}),  # a partial last group
        (("gptq", 4, 32, False, True), {"model": "qwen3_moe"}),  # an order for each expert
        (("awq", 4, 64, False), {"vocab_size": 8224}),
    ],
)
def test_gptq_and_awq(build, tmp_path, case, changes):
    assert_loads_as(build, tmp_path, described(tmp_path, *case, **changes), {case[1]})


def test_the_zero_biases_of_old_gptq_files_are_accepted(build, tmp_path):
    plain = described(tmp_path, "gptq", 4, 128, True)
    bias = {"model.layers.0.mlp.up_proj.bias": torch.zeros(512)}
    models.write_tensors(tmp_path, models.read_tensors(tmp_path) | bias)
    assert_loads_as(build, tmp_path, plain, {4})


def test_symmetric_gptq_that_did_not_subtract_one_from_its_zeros_loads(build, tmp_path):
    plain = described(tmp_path, "gptq", 4, 128, True)
    tensors = models.read_tensors(tmp_path)
    eights = {
        name: torch.full_like(tensor, 0x88888888 - 2**32)
        for name, tensor in tensors.items()
        if name.endswith(".qzeros")
    }
    models.write_tensors(tmp_path, tensors | eights)
    assert_loads_as(build, tmp_path, plain, {4})


UP = "model.layers.1.mlp.up_proj"


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("qzeros", None, "is missing"),
        ("qzeros", lambda t: t + 1, "has a zero point other than 8"),
        ("qzeros", lambda t: t[:1], "has the shape"),
        ("scales", lambda t: t.repeat(2, 1), r"is F16 \[4, 512\], which no scheme"),
        ("scales", lambda t: t.double(), "has the type F64"),
        ("qweight", lambda t: t.repeat(2, 1), r"is I32 \[64, 512\], which no scheme"),
        ("qweight", lambda t: t.short(), "has the type I16"),
        ("g_idx", lambda t: t + 1, "does not divide the columns"),
        ("g_idx", lambda t: t - 1, "does not divide the columns"),
        ("g_idx", lambda t: t * 0, "does not divide the columns"),
    ],
)
def test_inconsistent_parts_are_refused_by_name(build, tmp_path, part, change, message):
    described(tmp_path, "gptq", 4, 128, True)
    tensors = models.read_tensors(tmp_path)
    tensor = tensors.pop(f"{UP}.{part}")
    models.write_tensors(tmp_path, tensors | ({f"{UP}.{part}": change(tensor)} if change else {}))
    with pytest.raises(Refused, match=f"tensor {UP}.{part} {message}"):
        models.read_model(build, tmp_path)


def test_experts_of_different_formats_in_one_layer_are_refused(build, tmp_path):
    def quantize(name, weight):
        return None if "experts.1" in name else by_description("gptq", weight, 4, 128, True)

    settings = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    quantize_model(tmp_path, "qwen3_moe", settings, quantize)
    with pytest.raises(Refused, match="experts.1.gate_proj.weight is not quantised like"):
        models.read_model(build, tmp_path)
