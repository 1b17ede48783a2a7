"""Formats written and read back by their makers' own packages (tests/requirements-full.txt)."""

import json
import subprocess
from unittest import mock

import pytest
import torch
from engines.checkpoint import models
from engines.checkpoint.quantized import assert_loads_as, grid, linear, quantize_model

pytestmark = pytest.mark.full


def buffers(module, *names):
    return {name: getattr(module, name).clone() for name in names}


@pytest.mark.parametrize(
    ("version", "bits", "group", "symmetric", "shuffled"),
    [
        ("gptq", 4, 128, True, False),
        ("gptq", 4, 32, False, True),
        ("gptq", 8, 64, False, True),
        ("gptq_v2", 4, -1, False, False),
        ("gptq_v2", 8, 128, True, False),
    ],
)
def test_gptqmodel(build, tmp_path, version, bits, group, symmetric, shuffled):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    override = {"bits": 12 - bits, "group_size": 16}
    config = QuantizeConfig(
        bits=bits,
        group_size=group,
        sym=symmetric,
        desc_act=shuffled,
        format=version,
        dynamic={"+:.*down_proj": override, "-:.*o_proj": {}},
    )

    def quantize(name, weight):
        if config.dynamic_get(name) is False:
            return None
        width = config.dynamic_get(name, "bits", bits)
        size = config.dynamic_get(name, "group_size", group)
        scales, zeros, groups = grid(weight, width, size, symmetric, shuffled)
        if not symmetric:
            zeros[3, 0] = 0  # less one, this borrows from its neighbour
        module = TorchLinear(width, size, symmetric, shuffled, *reversed(weight.shape))
        module.pack_original(linear(weight), scales, zeros, groups)
        module.post_init()
        module.scales = module.scales.float()
        values = super(TorchLinear, module).dequantize_weight().T
        if version == "gptq":
            convert_gptq_v2_to_v1_format_module(module, config)
        return buffers(module, "qweight", "qzeros", "g_idx") | {
            "scales": module.scales.half()
        }, values

    plain = quantize_model(tmp_path, "qwen3_5_text", config.to_dict(), quantize)
    assert_loads_as(build, tmp_path, plain, {4, 8})


def awq_values(parts):
    from awq.utils.packing_utils import dequantize_gemm

    group = len(parts["qweight"]) // len(parts["scales"])
    return dequantize_gemm(parts["qweight"], parts["qzeros"], parts["scales"].float(), 4, group).T


def test_autoawq(build, tmp_path):
    from awq.models._config import AwqConfig
    from awq.modules.linear.gemm import WQLinear_GEMM

    def quantize(_, weight):
        scales, zeros, groups = grid(weight, 4, 128, symmetric=False)
        # Its packer expects weights that are within range already.
        weight = weight.clamp(-(zeros * scales)[:, groups], ((15 - zeros) * scales)[:, groups])
        module = WQLinear_GEMM.from_linear(linear(weight), 4, 128, False, scales.T, zeros.T)
        parts = buffers(module, "qweight", "qzeros", "scales")
        return parts, awq_values(parts)

    plain = quantize_model(tmp_path, "qwen3_moe", AwqConfig().to_transformers_dict(), quantize)
    assert_loads_as(build, tmp_path, plain, {4})


def auto_round_values(settings, parts, columns):
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    packing = settings.get("packing_format", settings["quant_method"])
    if "awq" in packing:
        return awq_values(parts)
    kernel = qlinear_torch_zp if packing in ("gptq", "auto_round:auto_gptq") else qlinear_torch
    groups, rows = parts["scales"].shape
    bits = 32 * len(parts["qweight"]) // columns
    module = kernel.QuantLinear(bits, columns // groups, columns, rows, bias=False)
    module.load_state_dict(parts, strict=False)
    return module.float()(torch.eye(columns)).T


@pytest.mark.parametrize(
    ("export", "symmetric", "bits"),
    [
        ("auto_round", True, {4, 8}),
        ("auto_round", False, {4}),
        ("auto_round:gptqmodel", False, {4, 8}),
        ("auto_round:auto_awq", False, {4}),
        ("auto_gptq", True, {4, 8}),
        ("auto_awq", True, {4}),
    ],
)
def test_auto_round(build, tmp_path, export, symmetric, bits):
    from auto_round import AutoRound

    models.make_config("qwen3", models.BLOCKS).save_pretrained(tmp_path)
    plain = tmp_path / "plain"
    subprocess.run(
        [build / "headgate", "random-model", tmp_path / "config.json", plain], check=True
    )
    overrides = {"down_proj": {"bits": max(bits), "group_size": 32}, "o_proj": {"bits": 16}}
    tool = AutoRound(
        str(plain),
        scheme="W4A16",
        sym=symmetric,
        layer_config=None if "awq" in export else overrides,
        iters=0,  # round to nearest, which needs no calibration data
        disable_opt_rtn=True,
        disable_model_free=True,
        device_map="cpu",
    )
    tool.quantize_and_save(str(tmp_path / "out"), format=export)

    (folder,) = [path.parent for path in (tmp_path / "out").rglob("config.json")]
    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    packed, tensors = models.read_tensors(folder), models.read_tensors(plain)
    for name, weight in tensors.items():
        module = name.removesuffix("weight")
        if module + "qweight" in packed:
            parts = {part: packed[module + part] for part in ["qweight", "qzeros", "scales"]}
            tensors[name] = auto_round_values(settings, parts, weight.shape[1])
            assert (tensors[name] - weight).std() < 0.15 * weight.std()
        else:
            tensors[name] = packed[name].float()
    models.write_tensors(plain, tensors)
    assert_loads_as(build, folder, plain, bits)


@pytest.mark.parametrize("sidecar", [False, True])
def test_modelopt_nvfp4_beside_fp8(build, tmp_path, sidecar):
    # It decorates a function that we never call with TorchScript, which this torch lacks.
    with mock.patch.object(torch.jit, "script", lambda function: function, create=True):
        from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
        from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
    layers = {}

    def quantize(name, weight):
        if ".mlp." in name:
            layers[name] = {"quant_algo": "NVFP4", "group_size": 16}
            codes, scale, factor = NVFP4QTensor.quantize(weight, 16)
            values = codes.dequantize(scale=scale, double_scale=factor, block_sizes={-1: 16})
            parts = {"weight_scale": scale, "weight_scale_2": factor}
        else:
            layers[name] = {"quant_algo": "FP8"}
            codes, scale = FP8QTensor.quantize(weight)
            values, parts = codes.dequantize(scale=scale), {"weight_scale": scale}
        return parts | {"weight": codes._quantized_data, "input_scale": torch.tensor(0.1)}, values

    plain = quantize_model(tmp_path, "qwen3_5_moe_text", None, quantize)
    settings = {
        "producer": {"name": "modelopt"},
        "quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers},
    }
    if sidecar:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    else:
        inline = convert_hf_quant_config_format(settings)
        models.edit_json(tmp_path / "config.json", quantization_config=inline)
    assert_loads_as(build, tmp_path, plain, {4, 8})
