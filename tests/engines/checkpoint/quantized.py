"""Quantises a tiny model matrix by matrix, and checks what Headgate makes of the result."""

import torch
from engines.checkpoint import models


def is_quantizable(name, tensor):
    return tensor.ndim == 2 and tensor.shape[0] % 32 == 0 and "embed_tokens" not in name


def quantize_model(folder, architecture, settings, quantize, sizes=models.BLOCKS, **changes):
    """`quantize(name, weight)` gives the module's tensors and the values that they stand for, or
    None to leave it. Returns a folder that holds those values in F32."""
    model = models.make_model(architecture, sizes, **changes)
    plain = models.with_separate_experts(model.state_dict())
    packed = dict(plain)
    for name, weight in list(plain.items()):
        module = name.removesuffix(".weight")
        if is_quantizable(name, weight) and (result := quantize(module, packed[name])):
            del packed[name]
            packed |= {f"{module}.{part}": tensor for part, tensor in result[0].items()}
            plain[name] = result[1].float()
    for place, tensors in [(folder, packed), (folder / "plain", plain)]:
        model.config.save_pretrained(place)
        models.write_tensors(place, tensors)
    models.edit_json(folder / "config.json", quantization_config=settings)
    return folder / "plain"


def assert_loads_as(build, folder, plain, bits):
    """The same values as `plain`, still in these `bits`, and the same logits as transformers."""
    model = models.read_model(build, folder)
    assert set(model["bits"].values()) - {16, 32} == bits
    models.assert_same_matrices(model["matrices"], models.read_tensors(plain))
    models.assert_same_logits(build, folder, models.load_model(plain))


def grid(weight, bits, group, symmetric, shuffled=False):
    """Scales and zero points [rows][groups] that round to nearest, and each column's group."""
    rows, columns = weight.shape
    generator = torch.Generator().manual_seed(rows + columns)
    order = torch.randperm(columns, generator=generator) if shuffled else torch.arange(columns)
    groups = order // (columns if group == -1 else group)
    members = [weight[:, groups == index] for index in range(groups.max() + 1)]
    scales = torch.stack([part.abs().amax(1) for part in members], 1) / 2 ** (bits - 1)
    zeros = torch.full(scales.shape, 2 ** (bits - 1))
    if not symmetric:
        zeros += torch.randint(-3, 4, zeros.shape, generator=generator)
    return scales.half().float(), zeros, groups.int()


def linear(weight):
    module = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    module.weight.data = weight.clone()
    return module


def pack(values, bits, places=None):
    """The last dimension into words, the first value lowest unless `places` says otherwise."""
    places = torch.tensor(places or range(32 // bits))
    return (values.long().unflatten(-1, (-1, len(places))) << (bits * places)).sum(-1).int()


def by_description(packing, weight, bits, group, symmetric, shuffled=False):
    """GPTQ or AWQ from the formats' descriptions. test_makers.py uses their own, heavy, code."""
    scales, zeros, groups = grid(weight, bits, group, symmetric, shuffled)
    codes = (weight / scales[:, groups] + zeros[:, groups]).round().clamp(0, 2**bits - 1)
    if packing == "awq":
        places = [0, 4, 1, 5, 2, 6, 3, 7]
        parts = {"qweight": pack(codes.T, 4, places), "qzeros": pack(zeros.T, 4, places)}
    else:
        stored = zeros - 1 if packing == "gptq" else zeros
        parts = {"qweight": pack(codes, bits).T, "qzeros": pack(stored.T, bits), "g_idx": groups}
    return parts | {"scales": scales.T.half()}, scales[:, groups] * (codes - zeros[:, groups])
