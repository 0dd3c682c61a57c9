"""The native functions that translated kernels and the scheduler call. Only build_library.py imports this."""

from kitlib.running.engine.hopper import clusters, completions, dependencies, tensor_copies
from kitlib.running.engine.hopper.records import TensorCopy
from kitlib.running.engine.native.intrinsics import exported
from kitlib.running.engine.state.threads import Block, Thread
from kitlib.running.engine.state.worker import Worker


@exported
def join_cluster(worker: Worker, block: Block) -> int:
    clusters.join_cluster(worker, block)
    return 0


@exported
def leave_cluster(worker: Worker, block: Block) -> int:
    clusters.leave_cluster(worker, block)
    return 0


@exported
def remote_access(worker: Worker, thread: Thread, address: int, site: int) -> int:
    return clusters.remote_access(worker, thread, address, site)


@exported
def arrive_at_cluster(worker: Worker, thread: Thread, releases: int, is_whole_block: int) -> int:
    clusters.arrive(worker, thread, releases != 0, is_whole_block != 0)
    return 0


@exported
def try_cluster_wait(worker: Worker, thread: Thread) -> int:
    return int(clusters.try_wait(worker, thread))


@exported
def start_load(worker: Worker, thread: Thread) -> int:
    return completions.start_load(worker, thread)


@exported
def start_store(worker: Worker, thread: Thread) -> int:
    completions.start_store(worker, thread)
    return 0


@exported
def wait_for_stores(worker: Worker, thread: Thread, pending_groups: int, only_reads: int) -> int:
    completions.wait_for_stores(worker, thread, pending_groups, only_reads != 0)
    return 0


@exported
def wait_for_products(worker: Worker, thread: Thread, pending_groups: int) -> int:
    completions.wait_for_products(worker, thread, pending_groups)
    return 0


@exported
def fence_proxy(worker: Worker, thread: Thread, spaces: int) -> int:
    completions.fence_proxy(worker, thread, spaces)
    return 0


@exported
def release_warpgroups(worker: Worker, block: Block) -> int:
    return int(completions.release_warpgroups(worker, block))


@exported
def wait_for_previous(worker: Worker, thread: Thread) -> int:
    dependencies.wait_for_previous(worker, thread)
    return 0


@exported
def check_dependency(worker: Worker, thread: Thread, address: int, site: int) -> int:
    dependencies.check_dependency(worker, thread, address, site)
    return 0


@exported
def start_tensor_copy(worker: Worker, copy: TensorCopy, map_address: int) -> int:
    return tensor_copies.start(worker, copy, map_address)


@exported
def find_piece(worker: Worker, copy: TensorCopy, number: int) -> int:
    tensor_copies.find_piece(worker, copy, number)
    return 0


@exported
def round_to_tf32(copy: TensorCopy) -> int:
    tensor_copies.round_to_tf32(copy)
    return 0


@exported
def reduce_piece(operation: int, element: int, target: int, operands: int, length: int) -> int:
    tensor_copies.reduce(operation, element, target, operands, length)
    return 0
