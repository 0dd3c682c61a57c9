"""The GPU that Triton compiles for and asks about."""

from collections.abc import Callable, Sequence
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.backends.driver import DriverBase
from triton.backends.nvidia.driver import ty_to_cpp

from kitlib.reference import gpus
from kitlib.running.cuda import properties
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.streams import synchronization

_PROPERTIES = {
    "sm_clock_rate": "ClockRate",
    "mem_clock_rate": "MemoryClockRate",
    "mem_bus_width": "GlobalMemoryBusWidth",
    "max_shared_mem": "MaxSharedMemoryPerBlockOptin",
    "max_num_regs": "MaxRegistersPerBlock",
    "multiprocessor_count": "MultiProcessorCount",
    "warpSize": "WarpSize",
}
"""The attribute that each is."""


def architecture() -> int:
    """86 for compute capability 8.6."""
    return current_context().target


def gpu_limits() -> gpus.Limits:
    return properties.gpu_limits(current_context().gpu)


class Utilities:
    """`triton.runtime.driver.active.utils`."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        attributes = properties.attributes(current_context().gpu)
        return {name: attributes[attribute] for name, attribute in _PROPERTIES.items()}

    def set_printf_fifo_size(self, size: int) -> None:
        """The engine prints at once."""


class StandIn(DriverBase):
    """`triton.runtime.driver.active`."""

    utils = Utilities()

    @classmethod
    def is_active(cls) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", architecture(), gpus.WARP_SIZE)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        self.get_device_interface().set_device(device)

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return properties.compute_capability(current_context().gpu)

    def get_current_stream(self, device: int | None = None) -> int:
        return int(self.get_device_interface().current_stream().cuda_stream)

    def get_device_interface(self) -> Any:
        import torch

        return torch.cuda

    def get_active_torch_device(self) -> Any:
        import torch

        return torch.device("cuda", 0)

    def get_benchmarker(self) -> Callable[..., Any]:
        return time_once

    def map_python_to_cpp_type(self, ty: str) -> str:
        return str(ty_to_cpp(ty))

    def get_empty_cache_for_benchmark(self) -> None:
        """The engine has no cache to flush."""

    def clear_cache(self, cache: None) -> None:
        """The engine has no cache to flush."""


def time_once(
    fn: Callable[[], object],
    warmup: int = 0,
    rep: int = 0,
    grad_to_none: Sequence[Any] | None = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """`triton.testing.do_bench`. One call checks all that many would."""
    for tensor in grad_to_none or ():
        tensor.grad = None
    context = current_context()
    clock = context.device.clock
    start = clock.tick()
    fn()
    milliseconds = clock.milliseconds(start, clock.tick())
    synchronization.synchronize(context)
    if quantiles and len(quantiles) > 1:
        return [milliseconds] * len(quantiles)
    return [milliseconds] if return_mode == "all" and not quantiles else milliseconds
