"""vLLM imports this in its worker before the model loads, so every linear layer is rounded as it arrives."""

import torch
from vllm.model_executor.layers import utils

from .layer import RoundedLinear


def _round(layer: torch.nn.Module, remove_weight: bool) -> None:
    rounded = RoundedLinear(layer.get_parameter("weight").detach())
    vars(layer)["cpu_linear"] = lambda x, _, bias: rounded(x) if bias is None else rounded(x) + bias
    if remove_weight:
        layer.weight = torch.nn.Parameter(torch.empty(0), requires_grad=False)


utils.dispatch_cpu_unquantized_gemm = _round


class Extension:
    """`--worker-extension-cls` needs a class to name."""
