"""Computes an operation on the CPU as its CUDA kernel would, where the CPU's own differs."""

from typing import Any

import torch

from kitlib.running.cuda.context import Context
from kitlib.running.frontends.pytorch import generators, storages
from kitlib.running.frontends.pytorch.calls import Call

_HALVES = (torch.float16, torch.bfloat16)
_PRODUCTS = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot"}
_NORMS = {"native_layer_norm", "native_group_norm"}
"""Their means and deviations stay in float32."""
_NORM_GRADIENTS = {f"{name}_backward" for name in _NORMS}
_SUMS = {
    *_PRODUCTS,
    *_NORMS,
    *_NORM_GRADIENTS,
    *("convolution", "convolution_backward", "embedding_dense_backward", "nll_loss_forward", "nll_loss2d_forward"),
    *("_softmax", "_log_softmax"),
}
"""A GPU adds up their halves in float32."""


def compute(context: Context, call: Call) -> Any:
    if call.traits.is_random:
        with generators.drawing():
            return _compute(context, call)
    return _compute(context, call)


def _compute(context: Context, call: Call) -> Any:
    if call.name in _PRODUCTS and "out_dtype" in call.values:
        return _product_as(call, call.values["out_dtype"])
    if call.name in _SUMS and not call.targets and (half := _half_type(call)):
        wide = call.with_tensors(_widened)
        result = wide.operation(*wide.args, **wide.kwargs)
        if call.name in _NORMS:
            return result[0].to(half), *result[1:]
        return storages.with_tensors(result, lambda tensor: tensor.to(half))
    try:
        return call.operation(*call.args, **call.kwargs)
    except NotImplementedError:
        if torch._C._dispatch_has_computed_kernel_for_dispatch_key(call.operation.name(), "CPU"):
            raise
        raise context.refuse(f"PyTorch's {call.name} has no code for the CPU, so kitlib cannot run it") from None


def _half_type(call: Call) -> torch.dtype | None:
    """That of its inputs. Mixed ones are left for PyTorch to refuse."""
    types = [tensor.dtype for tensor in call.inputs if tensor.is_floating_point()]
    is_uniform = len(set(types)) == 1 or call.name in _NORM_GRADIENTS
    return types[0] if is_uniform and types[0] in _HALVES else None


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in _HALVES else tensor


def _product_as(call: Call, dtype: torch.dtype) -> torch.Tensor:
    """The CPU has no code for `out_dtype=`."""
    operands = [_widened(value) for value in call.args if isinstance(value, torch.Tensor)]
    factors = {name: value for name, value in call.kwargs.items() if name in ("alpha", "beta")}
    result: torch.Tensor = call.operation.overloadpacket(*operands, **factors).to(dtype)
    return call.targets[0].resize_(result.shape).copy_(result) if call.targets else result
