"""gather's conversions against NumPy's and PyTorch's, bit for bit."""

import itertools

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import featurecache as fc

TYPES = ["float16", "bfloat16", "float32"]
WIDTH = 4096


def samples(name):
    """Every 16-bit pattern. For float32, each above low halves on and round the rounding ties."""
    high = np.arange(1 << 16, dtype=np.uint32)
    if name != "float32":
        return torch.from_numpy(high.astype(np.uint16).view(np.int16)).view(getattr(torch, name))
    ties = np.arange(0, 1 << 16, 1 << 12)
    random = np.random.default_rng(0).integers(0, 1 << 16, 16)
    low = (np.concatenate([ties - 1, ties, ties + 1, random]) & 0xFFFF).astype(np.uint32)
    return torch.from_numpy((high[:, None] << 16 | low).view(np.float32).ravel())


def assert_same_bits(actual, expected):
    assert actual.dtype == expected.dtype
    assert torch.equal(actual.isnan(), expected.isnan())
    bits = torch.int32 if expected.dtype == torch.float32 else torch.int16
    assert ((actual.view(bits) == expected.view(bits)) | expected.isnan()).all()


@pytest.fixture(params=[False, True], ids=["", "flushing"])
def flush_denormals(request):
    yield request.param
    torch.set_flush_denormal(False)


@pytest.mark.parametrize(("source", "output"), list(itertools.permutations(TYPES, 2)))
def test_conversion_matches_numpy_and_pytorch(daemon, data, source, output, flush_denormals):
    values = samples(source).reshape(-1, WIDTH)
    save_file({"rows": values, "columns": values.T.contiguous()}, data / "a.safetensors")
    daemon.ctl("warm", data)
    expected = [values.to(getattr(torch, output))]
    if "bfloat16" not in (source, output):
        with np.errstate(over="ignore", invalid="ignore"):
            expected.append(torch.from_numpy(values.numpy().astype(output)))

    torch.set_flush_denormal(flush_denormals)
    for key, axis in [("rows", 0), ("columns", 1)]:
        clips = fc.Clips([data / "a.safetensors"], key, axis=axis)
        for threads in (1, 3):
            batch, _ = clips.gather(
                [0], [0], len(values), dtype=output, framework="torch", threads=threads
            )
            for reference in expected:
                assert_same_bits(batch[0], reference)
