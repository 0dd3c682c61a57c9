"""CUDA's autocast, by the lists in ATen's autocast_mode.h.

PyTorch's own kernels for it pass over CPU tensors. So these are registered for a dispatch key that nothing else uses,
where they also see the operators that others are made of.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch

from kitlib.running.frontends.pytorch import storages

_KEY = torch._C.DispatchKey.AutocastIPU
_NARROWED = """
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d convolution prelu
    addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot
    lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell scaled_dot_product_attention
"""
_WIDENED = """
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus layer_norm
    native_layer_norm rms_norm group_norm frobenius_norm nuclear_norm cosine_similarity poisson_nll_loss
    cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss smooth_l1_loss huber_loss mse_loss
    margin_ranking_loss multilabel_margin_loss soft_margin_loss triplet_margin_loss multi_margin_loss
    binary_cross_entropy_with_logits dist pdist cdist renorm logsumexp upsample_nearest1d _upsample_nearest_exact1d
    upsample_nearest2d _upsample_nearest_exact2d upsample_nearest3d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d _upsample_bicubic2d_aa
    prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum norm
"""
_PROMOTED = "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add"
IS_CASTING: ContextVar[bool] = ContextVar("is_casting", default=False)


@contextmanager
def casting(is_on: bool = True) -> Iterator[None]:
    if is_on:
        _library()
    before = IS_CASTING.set(is_on)
    try:
        with torch._C._IncludeDispatchKeyGuard(_KEY), torch._C._SetExcludeDispatchKeyGuard(_KEY, not is_on):
            yield
    finally:
        IS_CASTING.reset(before)


@cache
def _library() -> list[torch.library.Library]:
    """Their registrations last as long as they do."""
    others, aten = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    others.fallback(torch.library.fallthrough_kernel, _KEY.name)
    policies = {_NARROWED: _narrow, _WIDENED: _wide, _PROMOTED: _widest, "binary_cross_entropy": _refuse}
    for names, policy in policies.items():
        for packet in (getattr(torch.ops.aten, name) for name in names.split()):
            for operation in (getattr(packet, overload) for overload in packet.overloads()):
                if _is_listed(operation):
                    aten.impl(operation, partial(_cast_and_call, operation, policy), _KEY.name)
    # It is not listed, but its CUDA kernel calls `sum`, which is.
    aten.impl("trace", partial(_cast_and_call, torch.ops.aten.trace.default, _wide), _KEY.name)
    return [others, aten]


def _is_listed(operation: Any) -> bool:
    name = operation.name()
    return bool(
        torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCUDA")
    )


def _cast_and_call(operation: Any, policy: Callable[[Any], torch.dtype], /, *args: Any, **kwargs: Any) -> Any:
    with casting(False), torch._C.DisableTorchFunction():
        cast = partial(_cast, policy(args))
        kwargs = {name: storages.with_tensors(value, cast) for name, value in kwargs.items()}
        return operation(*storages.with_tensors(args, cast), **kwargs)


def _cast(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    is_eligible = tensor.is_floating_point() and tensor.dtype != torch.float64 and not storages.is_on_host(tensor)
    return tensor.to(dtype) if is_eligible else tensor


def _narrow(args: Any) -> torch.dtype:
    return torch.get_autocast_dtype("cuda")


def _wide(args: Any) -> torch.dtype:
    return torch.float32


def _widest(args: Any) -> torch.dtype:
    return torch.float32 if any(each.dtype == torch.float32 for each in storages.tensors_in(args)) else _narrow(args)


def _refuse(args: Any) -> torch.dtype:
    raise RuntimeError("torch.nn.functional.binary_cross_entropy and torch.nn.BCELoss are unsafe to autocast.")
