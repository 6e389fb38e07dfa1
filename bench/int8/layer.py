"""A linear layer that multiplies in whole numbers, with the code in matmul.c."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

_OUTPUTS, _BLOCK = 16, 128  # as in matmul.c
_LARGEST_WEIGHT = 63  # two products of 255 and 63 fit in 16 bits
_FLAGS = "-O3 -march=x86-64-v3 -fopenmp -fno-math-errno -fno-strict-aliasing -shared -fPIC"


@cache
def _library() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        built = Path(folder, "matmul.so")
        subprocess.run(
            ["gcc", *_FLAGS.split(), Path(__file__).with_name("matmul.c"), "-o", built], check=True
        )
        return ctypes.CDLL(built)


def _call(function: str, *arguments: torch.Tensor | int) -> None:
    getattr(_library(), function)(
        *(each if isinstance(each, int) else ctypes.c_void_p(each.data_ptr()) for each in arguments)
    )


class RoundedLinear:
    def __init__(self, weight: torch.Tensor) -> None:
        self._outputs, self._width = outputs, width = weight.shape
        if outputs % _OUTPUTS or width < _BLOCK or width.bit_count() != 1:
            raise ValueError(
                f"A layer of {outputs} by {width} cannot be rounded. It needs a multiple of {_OUTPUTS} "
                f"outputs, and inputs that number a power of two from {_BLOCK}."
            )
        self._signs = torch.randint(2, (width,), generator=torch.Generator().manual_seed(0)).float() * 2 - 1
        self._scales = torch.empty(outputs, dtype=torch.float32)
        whole = torch.empty(outputs, width, dtype=torch.int8)
        rows = weight.float().contiguous()
        _call("round_rows", rows, self._signs, outputs, width, _LARGEST_WEIGHT, whole, self._scales)
        fours = whole.view(torch.int32).view(-1, _OUTPUTS, width // 4)
        self._weights = fours.transpose(1, 2).contiguous()
        steps = self._weights.view(torch.int8).view(-1, _BLOCK // 4, _OUTPUTS * 4)
        self._starts = steps.sum(1, dtype=torch.int16).view(-1, 2).sum(1, dtype=torch.int16) * -128

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        rows = x.reshape(-1, self._width).float().contiguous()
        y = torch.empty(len(rows), self._outputs, dtype=torch.float32)
        rounded = self._weights, self._starts, self._scales
        _call("linear", rows, self._signs, len(rows), self._width, *rounded, self._outputs, y)
        return y.view(*x.shape[:-1], self._outputs).to(x.dtype)
