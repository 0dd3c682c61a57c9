"""The rules of diagnosis. Each is a function of a case that yields what it can show, and is named by its function."""

from kitlib.analysis.rule import Rule
from kitlib.analysis.rules import (
    addresses,
    assertions,
    bad_data,
    barriers_and_hangs,
    devices,
    doubts,
    host_bugs,
    indices,
    jobs,
    launch_limits,
    machine_setup,
    memory_leaks,
    ordering,
    out_of_memory,
    sizes,
    stream_waits,
    tensors,
    texture_faults,
    unwritten,
)

CAUSES: dict[Rule, str] = {
    devices.hardware_fault: "xid api_error other",
    machine_setup.driver_setup: "api_error other",
    machine_setup.old_driver: "api_error",
    machine_setup.wrong_architecture: "api_error other",
    machine_setup.library_mismatch: "api_error other",
    jobs.host_shared_memory: "api_error other",
    jobs.collective_timeout: "api_error other",
    jobs.watchdog_timeout: "api_error",
    launch_limits.empty_launch: "launches",
    launch_limits.launch_exceeds_limit: "api_error launches",
    addresses.dangling_argument: "invalid_access",
    addresses.use_after_free: "invalid_access api_error",
    texture_faults.outside_surface: "invalid_access",
    texture_faults.bad_texture: "invalid_access",
    sizes.size_wrapped_32bit: "invalid_access allocations",
    sizes.index_overflow_32bit: "invalid_access device_assert",
    bad_data.bad_index_in_data: "invalid_access",
    addresses.null_pointer: "invalid_access uvm_fault xid",
    tensors.view_taken_as_dense: "invalid_access",
    host_bugs.wrong_side_pointer: "invalid_access api_error other",
    host_bugs.missing_shared_size: "invalid_access",
    host_bugs.elements_for_bytes: "invalid_access uninitialized_read api_error",
    host_bugs.bad_free: "invalid_free",
    addresses.missing_bounds_guard: "invalid_access",
    host_bugs.copy_past_end: "api_error",
    indices.index_past_axis: "invalid_access",
    addresses.misaligned_pointer: "misaligned_access hardware_exception api_error xid",
    assertions.index_out_of_range: "device_assert",
    assertions.bad_values: "device_assert",
    stream_waits.stream_race: "race",
    barriers_and_hangs.divergent_barrier: "barrier",
    barriers_and_hangs.endless_loop: "hang",
    ordering.missing_wait: "race",
    ordering.missing_fence: "race",
    ordering.needs_atomic: "race",
    ordering.missing_barrier: "race",
    ordering.global_race: "race",
    unwritten.early_return: "uninitialized_read",
    unwritten.grid_too_small: "uninitialized_read",
    unwritten.read_before_write: "uninitialized_read other",
    out_of_memory.request_exceeds_device: "out_of_memory",
    memory_leaks.memory_growth: "memory_events",
    out_of_memory.other_process: "out_of_memory",
    out_of_memory.fragmentation: "out_of_memory",
    out_of_memory.process_limit: "out_of_memory",
    out_of_memory.working_set_too_large: "out_of_memory",
    host_bugs.leak: "leak",
    devices.memory_query_wrong_device: "devices",
    devices.device_order_mismatch: "devices",
}
"""Each rule, and the kinds of finding or the frames without any of which it need not run.

The order is one of precedence: findings that one rule has explained are not explained again by a later one, and a kind
whose findings are all explained no longer counts as there.
"""

CAVEATS: list[Rule] = [doubts.checker_did_not_run, doubts.report_incomplete, memory_leaks.damaged_history]
"""Reasons not to trust the absence of findings."""
