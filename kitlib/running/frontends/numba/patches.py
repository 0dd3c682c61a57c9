"""Every private part of numba-cuda that kitlib replaces. Its version is pinned for their sake."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any
from unittest import mock

from numba import cuda
from numba.cuda import args as hints
from numba.cuda import cgutils, codegen, config, dispatcher, lowering
from numba.cuda.cudadrv import devicearray, devices, driver, runtime
from numba.cuda.memory_management import nrt
from numba.cuda.np import arrayobj

from kitlib.running.frontends.numba import (
    assignments,
    calls,
    checked_build,
    device_arrays,
    host_arrays,
    launches,
    subscripts,
)
from kitlib.running.frontends.numba.context import CONTEXT, TargetDevice, close, get_context, nothing
from kitlib.running.frontends.patching import patched


@contextmanager
def applied() -> Iterator[None]:
    target = TargetDevice.compute_capability
    replacements: dict[Any, dict[str, Any]] = {
        devices._runtime: {"get_or_create_context": get_context, "ensure_context": nullcontext, "reset": close},
        devices._DeviceList: {"lst": [CONTEXT.device], "current": CONTEXT.device},
        driver: {
            "_to_core_stream": lambda stream: stream or CONTEXT.get_default_stream(),
            "device_to_host": calls.device_to_host,
        },
        driver.Stream: {"add_callback": calls.add_callback, "async_done": calls.async_done},
        devicearray: {"array_core": device_arrays.unchecked_core},
        devicearray.DeviceNDArray: {"__init__": device_arrays.initialise},
        cuda: {"pinned_array": host_arrays.pinned_array},
        devicearray.MappedNDArray: host_arrays.HOOKS,
        devicearray.ManagedNDArray: host_arrays.HOOKS,
        hints.In: {"to_device": device_arrays.as_argument},
        hints.Out: {"to_device": device_arrays.as_argument},
        dispatcher: {"compile_cuda": launches.compile_with_lines, "get_current_device": TargetDevice},
        dispatcher.ForAll: {"_compute_thread_per_block": launches.threads_for_all},
        dispatcher._Kernel: {
            "bind": nothing,
            "launch": launches.launch,
            "max_cooperative_grid_blocks": launches.cooperative_blocks,
        },
        lowering.CUDALower: {"lower_inst": subscripts.lower_inst, "storevar": assignments.store_variable},
        codegen.CUDACodeLibrary: {
            "get_asm_str": checked_build.get_asm_str,
            "_ensure_cc": lambda _, cc: cc or (*target, ""),
        },
        codegen.JITCUDACodegen: {"magic_tuple": lambda _: (runtime.runtime.get_version(), target)},
        nrt: {"get_current_device": TargetDevice},
        arrayobj: {"fix_integer_index": subscripts.fix_integer_index},
        cgutils: {"get_item_pointer2": subscripts.get_item_pointer},
        config: {"CUDA_LOW_OCCUPANCY_WARNINGS": 0},
    }
    state = {
        "is_initialized": True,
        "initialization_error": None,
        "devices": {0: CONTEXT.device},
        "_cuda_python_wrap_fn": calls.refuse,
    }
    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(vars(driver.driver), state | calls.CALLS, clear=True))
        patches.enter_context(patched(replacements))
        # Launch configurations hold a stream, which must not outlive the stand-in.
        patches.callback(dispatcher.CUDADispatcher.configure.cache_clear)
        yield
