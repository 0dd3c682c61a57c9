"""One call of an ATen operator: which of its tensors it uses, only moves, ignores or writes."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from kitlib.running.frontends.pytorch import storages
from kitlib.running.frontends.pytorch.storages import tensors_in

# An operator's name stands for its in-place form too. All others use every element of their inputs.
_HIDDEN_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"}
_IGNORE_SELF = {
    *("fill_", "fill", "zero_", "zero", "bernoulli.p", "copy_", "_foreach_zero_", "_foreach_copy_"),
    *("normal_", "uniform_", "random_", "bernoulli_", "exponential_", "geometric_", "cauchy_", "log_normal_"),
}
"""These are exact names, of an operator or of one overload."""
_IGNORE_ALL = {"is_same_size", "is_set_to", "is_pinned", "_has_compatible_shallow_copy_type", "record_stream"}
_COPIES = {"clone": "self", "_to_copy": "self", "copy_": "src"}
_GATHERS = {"index", "index_select", "gather", "take", "embedding", "masked_select"}
_SCATTERS = {
    "index_put",
    "_index_put_impl",
    "index_copy",
    "index_fill",
    "masked_fill",
    "masked_scatter",
    "scatter",
    "put",
}
_MOVES = {
    *_GATHERS,
    *_SCATTERS,
    *("cat", "stack", "flip", "roll", "repeat", "where", "tril", "triu", "constant_pad_nd"),
    *("slice_scatter", "select_scatter", "diagonal_scatter"),
}
"""Their results hold only constants, and elements of these parameters:"""
_MOVED = {"self", "tensors", "other", "weight", "values", "value", "source", "src"}
_ACCUMULATIONS = {"index_add", "index_reduce", "scatter_add", "scatter_reduce"}
_TAKE_EITHER_SIDE = {"copy", "_foreach_copy", "_ctc_loss", "_pack_padded_sequence", *_IGNORE_ALL}
_TWO_DEVICES = "Expected all tensors to be on the same device, but found at least two devices, cuda:0 and cpu!"


class Traits(NamedTuple):
    name: str
    family: str
    """The name of its form that is not in place."""
    parameters: tuple[str, ...]
    read: tuple[str, ...]
    written: tuple[str, ...]
    is_builtin: bool
    is_composite: bool
    is_view: bool
    is_random: bool
    tells_host: bool
    """Whether its result, or the shape of that, depends on its data."""


@cache
def traits_of(operation: Any) -> Traits:
    name = operation.overloadpacket.__name__
    parameters = operation._schema.arguments
    written = tuple(each.name for each in parameters if each.alias_info and each.alias_info.is_write)
    ignored = set(written) - {"self"} | ({"self"} if not _IGNORE_SELF.isdisjoint([name, operation.__name__]) else set())
    takes_only_shapes = name in _IGNORE_ALL or name.endswith("_like") or name.startswith(("new_", "sym_"))
    read = (each.name for each in parameters if "Tensor" in str(each.type) and each.name not in ignored)
    has_code = partial(torch._C._dispatch_has_kernel_for_dispatch_key, operation.name())
    tags = {tag.name for tag in operation.tags}
    return Traits(
        name,
        name.removesuffix("_"),
        tuple(each.name for each in parameters),
        () if takes_only_shapes else tuple(read),
        written,
        is_builtin=operation.namespace in ("aten", "prim"),
        is_composite=operation.namespace == "aten" and has_code("CompositeImplicitAutograd") and not has_code("CPU"),
        is_view=operation.is_view or "inplace_view" in tags or name in _HIDDEN_VIEWS or operation.namespace == "prim",
        is_random="nondeterministic_seeded" in tags,
        tells_host=not tags.isdisjoint(["dynamic_output_shape", "data_dependent_output"]),
    )


class Call:
    def __init__(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.operation = operation
        self.args = args
        self.kwargs = kwargs
        self.traits = traits = traits_of(operation)
        self.name = traits.name
        self.values = values = dict(zip(traits.parameters, args, strict=False)) | kwargs
        self.inputs = list(tensors_in(values))
        self.targets = self._tensors(traits.written)
        self.source_of_copy: torch.Tensor | None = None
        if self.name in _COPIES:
            self.source_of_copy = next(tensors_in(values[_COPIES[self.name]]), None)
        self._adds = traits.family in _ACCUMULATIONS or bool(values.get("accumulate") or values.get("reduce"))
        self.accumulates = self._adds and "self" in traits.written and values.get("include_self", True)
        # With `beta=0`, `addmm` and its relatives ignore the tensor that they add to.
        ignores_self = (self._adds and "self" in traits.written) or (
            values.get("beta") == 0 and "alpha" in traits.parameters
        )
        read = [name for name in traits.read if not (ignores_self and name == "self")]
        self._moved = [name for name in values if name in _MOVED] if traits.family in _MOVES and not self._adds else []
        self.moved = self._tensors(self._moved)
        """Those whose elements it only puts elsewhere, or drops."""
        self.used = self._tensors([name for name in read if name not in self._moved])
        self.sources = self.used + self.moved

    def _tensors(self, names: Any) -> list[torch.Tensor]:
        return list(tensors_in([self.values.get(name) for name in names])) if names else []

    def made(self, result: Any) -> list[torch.Tensor]:
        """The tensors of its result that are new."""
        given = [tensor.untyped_storage() for tensor in self.inputs]
        return [tensor for tensor in tensors_in(result) if tensor.untyped_storage() not in given]

    def with_tensors(self, change: Callable[[torch.Tensor], Any]) -> "Call":
        kwargs = {name: storages.with_tensors(value, change) for name, value in self.kwargs.items()}
        return Call(self.operation, storages.with_tensors(self.args, change), kwargs)

    def move(self, change: Callable[[str, torch.Tensor], torch.Tensor], constant: Any) -> torch.Tensor:
        """The same operation on other elements, which shows where they go."""
        values = {name: value for name, value in self.values.items() if name != "out"}
        for name in self._moved:
            is_number = not isinstance(values[name], torch.Tensor | list | tuple)
            values[name] = constant if is_number else storages.with_tensors(values[name], partial(change, name))
        args = [values.pop(name) for name in self.traits.parameters[: len(self.args)]]
        result: torch.Tensor = self.operation.overloadpacket(*args, **values)
        return result

    @property
    def indexed(self) -> torch.Tensor | None:
        """The tensor of which it touches only the elements that its indices or its mask choose."""
        is_indexed = self.traits.family in _GATHERS or (
            self.traits.family in _SCATTERS and "self" in self.traits.written
        )
        return self.moved[0] if is_indexed and self.moved else None

    def chosen_elements(self) -> torch.Tensor:
        """Of `indexed`, as booleans."""
        indexed = self.moved[0]
        if self.traits.family in _SCATTERS:
            return self.move(lambda name, tensor: torch.full(tensor.shape, name != "self"), True)
        numbers = self.move(lambda name, tensor: torch.arange(tensor.numel()).view(tensor.shape), 0)
        return (
            torch.zeros(indexed.numel(), dtype=torch.bool).index_fill_(0, numbers.flatten(), True).view(indexed.shape)
        )

    def check_devices(self) -> None:
        """Beside a tensor on the device, one on the host may be only a number or a list of indices."""
        if not any(map(storages.is_on_host, self.inputs)) or self.traits.family in _TAKE_EITHER_SIDE:
            return
        operands = tensors_in(
            [value for name, value in self.values.items() if not (name == "indices" and isinstance(value, list))]
        )
        arrays = [tensor for tensor in operands if tensor.dim() and tensor.numel()]
        if any(map(storages.is_on_host, arrays + self.targets)):
            raise RuntimeError(_TWO_DEVICES)
