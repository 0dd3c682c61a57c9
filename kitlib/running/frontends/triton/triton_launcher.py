"""A kernel that Triton has compiled, as a `Kernel`, and its launches."""

import re
import struct
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from triton.backends.nvidia import driver as nvidia
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources

from kitlib.case.reasons import Reason
from kitlib.errors import CompileError, NotCheckedError
from kitlib.reference import gpus
from kitlib.running.compilers.signatures import Parameter
from kitlib.running.cuda import arguments
from kitlib.running.cuda.context import Context
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.errors import Error
from kitlib.running.cuda.memory import tensor_maps
from kitlib.running.cuda.modules.module import Kernel
from kitlib.running.cuda.modules.sources import PythonSource
from kitlib.running.cuda.tensors import Layout, TensorArgument
from kitlib.running.findings.facts import Fact, Finding
from kitlib.running.frontends.triton import block_pointers, copies, named_build, repairs, specialisations, target, warps

_REGISTER_COUNT = re.compile(rb"\x04\x2f\x08\x00.{4}(.{4})", re.DOTALL)
"""In a cubin, the attribute EIATTR_REGCOUNT: its format, code and length, a symbol, and the count."""
_TF32 = 11  # as a CUtensorMapDataType
_FLOATS = {"fp16": "e", "fp32": "f", "f32": "f", "fp64": "d"}
_NOT_ON_GPU = (
    'backend="gpu" does not run Triton kernels. Leave it out to check them on the CPU engine. To check a script on a '
    'GPU, use `kitlib run --gpu -- python script.py` or kitlib.run_command(["python", "script.py"]).'
)

_kernels: WeakKeyDictionary[Any, dict[bool, Kernel]] = WeakKeyDictionary()
"""For each that Triton has compiled, by whether its arguments have aliases."""


def describe(compiled: Any) -> None:
    """Sets what Triton learns when it loads a kernel. Scripts read these to choose their grids."""
    counts = _REGISTER_COUNT.findall(compiled.kernel)
    compiled.n_regs = max((int.from_bytes(count, "little") for count in counts), default=32)
    compiled.n_spills = 0
    compiled.n_max_threads = gpus.largest_block(target.gpu_limits(), compiled.n_regs)


def shortage_of(compiled: Any) -> OutOfResources | None:
    """What Triton raises when it loads a kernel for which the GPU has no room."""
    describe(compiled)
    threads = compiled.metadata.num_warps * gpus.WARP_SIZE
    needs = [
        (compiled.metadata.shared, target.gpu_limits().shared_bytes, "shared memory"),
        (threads, compiled.n_max_threads, "threads"),
    ]
    return next((OutOfResources(*need) for need in needs if need[0] > need[1]), None)


def launch(compiled: Any, x: int, y: int, z: int, stream: int, *rest: Any) -> None:
    """It takes what Triton gives its own launcher."""
    _function, _packed_metadata, description, on_enter, on_exit, *values = rest
    context = current_context()
    if context.log.origin != "cpu":
        raise context.refuse(_NOT_ON_GPU)
    metadata = compiled.metadata
    # Triton skips such a launch, where CUDA would refuse it.
    if 0 in (x, y, z):
        return
    descriptors = iter(getattr(metadata, "tensordesc_meta", None) or ())
    given = list(_flattened(compiled.src.signature, values, descriptors))
    x *= metadata.num_ctas
    scratch = x * y * z * metadata.global_scratch_size
    if scratch:
        allocate = _allocation._allocator.get()
        given.append(("Triton's scratch memory", "*i8", allocate(scratch, metadata.global_scratch_align, stream)))
    names = [name for name, _, _ in given]
    tensors: list[TensorArgument] = []
    encoded = [_encoded(context, name, kind, value, tensors) for name, kind, value in given]
    kernel = _kernel_of(context, compiled, has_aliases=_has_aliases(given, tensors))
    # The pointers to scratch memory come last, and are null where there is none.
    unused = len(kernel.entry.parameters) - len(given)
    kernel.parameters = [Parameter(name, _type_name(kind)) for name, kind, _ in given] + [
        Parameter("", "int64")
    ] * unused
    packed = arguments.pack(context.device.memory, kernel, encoded + [0] * unused, names + [""] * unused)
    if on_enter:
        on_enter(description)
    _, result = context.launch(
        kernel,
        (x, y, z),
        metadata.num_warps * gpus.WARP_SIZE,
        *packed,
        shared=metadata.shared,
        stream=context.stream_of(stream),
        shared_limit=target.gpu_limits().shared_bytes,
        is_cooperative=metadata.launch_cooperative_grid,
        tensors=tensors,
        cluster=(metadata.num_ctas, 1, 1) if metadata.num_ctas > 1 else None,
        is_dependent=metadata.launch_pdl,
    )
    if block_pointers.are_stood_in_for(compiled):
        context.note_once(Reason.REMOVED_FEATURE, block_pointers.NOTE)
    if not result.has_started:
        _raise_refusal(context, compiled, result.findings[0])
    if on_exit:
        on_exit(description)


def _raise_refusal(context: Context, compiled: Any, refusal: Fact) -> None:
    """Where code may catch the error, and fall back on another kernel."""
    if shortage := shortage_of(compiled):
        raise shortage
    if isinstance(refusal, Finding) and refusal.columns["error_code"] == Error.cudaErrorCooperativeLaunchTooLarge:
        context.last_launch_error = RuntimeError("Triton Error [CUDA]: too many blocks in cooperative launch")
        raise context.last_launch_error


def recompile(context: Context, function: Any, recipe: dict[str, Any]) -> Kernel:
    """The function under `@triton.jit`, compiled for the arguments of a recorded launch."""
    return _kernel_of(context, specialisations.compile_alike(function, recipe), has_aliases=True)


def tensor_argument(context: Context, name: str, tensor: Any) -> TensorArgument:
    """As a launch would take it."""
    tensors: list[TensorArgument] = []
    _pointer(context, name, tensor, tensors)
    return tensors[0]


def _has_aliases(given: list[tuple[str, str, Any]], tensors: list[TensorArgument]) -> bool:
    """Whether two arguments may point into one buffer."""
    pointers = sum(kind.startswith("*") or kind == "tensormap" for _, kind, _ in given)
    return len({tensor.buffer_address for tensor in tensors}) < pointers


def _kernel_of(context: Context, compiled: Any, has_aliases: bool) -> Kernel:
    with context.device.lock:
        builds = _kernels.setdefault(compiled, {})
        if has_aliases not in builds:
            ptx = repairs.with_wide_local_pointers(repairs.with_true_lines(compiled.asm["ptx"]))
            source = PythonSource()
            # Gluon's authors manage shared memory themselves, so it gets every check.
            source.language = compiled.src.language.name.lower()
            if source.language == "triton":
                source.compile_named = cache(partial(named_build.named_ptx, compiled.src, compiled.metadata))
            try:
                ptx = copies.without_dropped_loads(ptx, compiled.metadata.num_warps * gpus.WARP_SIZE)
                kernel = context.load([warps.in_step(ptx, has_aliases=has_aliases)], source)[compiled.name]
            except (CompileError, NotCheckedError) as error:
                raise context.refuse(str(error)) from None
            kernel.recipe = specialisations.recipe_of(compiled) | {"shared_bytes": compiled.metadata.shared}
            builds[has_aliases] = kernel
        return builds[has_aliases]


def _flattened(
    signature: dict[str, Any], values: list[Any], descriptors: Iterator[Any]
) -> Iterator[tuple[str, str, Any]]:
    """The name, Triton's type and the value for each parameter of the PTX.

    `descriptors` has what the compiler chose for each tensor descriptor, if those are tensor maps.
    """
    for (name, kind), value in zip(signature.items(), values, strict=True):
        if isinstance(kind, tuple):
            yield from _flattened(
                {f"{name}[{number}]": part for number, part in enumerate(kind)}, list(value), descriptors
            )
        elif kind.startswith("tensordesc"):
            if layout := next(descriptors, None):
                yield name, "tensormap", (value, layout)
                numbers = [*value.shape, *value.strides]
            else:
                base, *numbers = _descriptor_parts(value)
                yield name, "*", base
            yield from ((name, "i", number) for number in numbers)
        elif kind != "constexpr":
            yield name, kind, value


def _type_name(kind: str) -> str:
    """As the debugger spells it: `float32*` for `*fp32`."""
    element = kind.removeprefix("*").removeprefix("k")
    name = re.sub(r"^([iu])(\d+)$", lambda match: f"{match[1].strip('i')}int{match[2]}", element)
    return named_build.CODES.get("int1" if name == "uint1" else name, "") + "*" * kind.startswith("*")


def _descriptor_parts(descriptor: Any) -> list[Any]:
    """Before Hopper, a tensor descriptor is passed as a pointer and numbers. Newer versions take a third argument."""
    unused = [None] * (nvidia.make_tensordesc_arg.__code__.co_argcount - 1)
    return list(nvidia.make_tensordesc_arg(descriptor, *unused))


def _encoded(context: Context, name: str, kind: str, value: Any, tensors: list[TensorArgument]) -> Any:
    """As `arguments.pack` takes it. A tensor is added to `tensors`."""
    if kind in _FLOATS:
        return _float_bytes(_FLOATS[kind], value)
    if kind == "tensormap":
        return _tensor_map(context, _pointer(context, name, value[0].base, tensors), *value)
    if kind == "bf16":
        return _float_bytes("f", value)[2:]
    if not kind.startswith("*"):
        return int(value)
    if value is None or isinstance(value, int):
        return value
    return _pointer(context, name, value, tensors)


def _tensor_map(context: Context, address: int, descriptor: Any, layout: dict[str, Any]) -> bytes:
    """As Triton's own driver fills it. Its axes go from the outermost in."""
    if layout.get("is_im2col"):
        raise context.refuse("The CPU engine does not support im2col tensor descriptors.")
    is_rounded = getattr(descriptor, "round_f32_to_tf32", False)
    data_type = _TF32 if is_rounded else nvidia.TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]]
    strides = [stride * layout["elem_size"] for stride in descriptor.strides[-2::-1]]
    box = layout["block_size"][::-1]
    fill = int(descriptor.padding == "nan")
    with context.call("cuTensorMapEncodeTiled"):
        sizes = descriptor.shape[::-1]
        return tensor_maps.encode(data_type, address, sizes, strides, box, [1] * len(box), layout["swizzle"], fill=fill)


def _float_bytes(code: str, value: float) -> bytes:
    try:
        return struct.pack(f"<{code}", value)
    except OverflowError:
        return struct.pack(f"<{code}", value * float("inf"))


def _pointer(context: Context, name: str, value: Any, tensors: list[TensorArgument]) -> int:
    import torch

    from kitlib.running.frontends.pytorch import storages

    # `triton.reinterpret` wraps a tensor.
    tensor = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)
    if not isinstance(tensor, torch.Tensor):
        return int(value.data_ptr())
    with torch._C.DisableTorchFunction():
        if not list(storages.tensors_in(tensor)):
            raise context.refuse(
                f"{name} is not a plain tensor in the host's memory, so the CPU engine cannot reach it. "
                "Make it, or move it to the device, inside the checked code."
            )
        if storages.is_left_on_host(tensor) and tensor.numel():
            _refuse_host_tensor(context, name)
        tensors.append(TensorArgument(name, storages.buffer_of(context, tensor).address, Layout.of(tensor)))
        return storages.address_of(context, tensor)


def _refuse_host_tensor(context: Context, name: str) -> None:
    """As a finding, the launch goes ahead, so that the kernel is checked too."""
    if context.raises:
        raise ValueError(f"Pointer argument cannot be accessed from Triton (cpu tensor?): {name} is a CPU tensor")
    message = f"{name} is a CPU tensor, which Triton refuses on a GPU"
    details = {"tool": "app", "severity": "warning", "reason": Reason.HOST_TENSOR, "columns": {"subject": name}}
    context.report_on_host("other", message, **details)
