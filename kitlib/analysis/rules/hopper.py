"""Clusters, bulk copies, warpgroup products and dependent launches."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import first, matching
from kitlib.analysis.phrases import place, quoted
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import count, hazards_of, reported, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.units import plural


def _explain(
    case: Case, reasons: tuple[Reason, ...], title: str, advice: str, is_out_of_step: bool = False
) -> Iterator[Diagnosis]:
    """One cause for each kernel that has one of the reasons.

    A pipeline that `is_out_of_step` may also hang, or leave with copies in flight.
    """
    for rows in split_by(reported(case, reasons=reasons), "source_id", "kernel"):
        finding = first(rows)
        evidence = quoted(rows) + (f" That makes {plural(count(rows), 'time')} in all." if count(rows) > 1 else "")
        if is_out_of_step:
            effects = matching(
                reported(case, "hang", reasons=(Reason.BLOCK_HAS_LEFT,)),
                source_id=finding.source_id,
                kernel=finding.kernel,
            )
            rows = pd.concat([rows, effects])
        yield Diagnosis(
            "high",
            f"{place(finding)} {title.format(memory=finding.alloc_name or 'memory')}.",
            evidence,
            advice,
            {"findings": rows, "hazards": hazards_of(case, rows)},
        )


def cluster_does_not_fit(case: Case) -> Iterator[Diagnosis]:
    """A launch's clusters do not divide its grid, or are of a size that the kernel or the GPU does not allow."""
    for rows in split_by(reported(case, errors=("cudaErrorInvalidClusterSize",)), "source_id", "problem_id"):
        yield Diagnosis(
            "high",
            "A launch was refused for the size of its clusters.",
            quoted(rows),
            "Round the grid up to a multiple of the cluster along each axis, and have the extra blocks skip their work "
            "but not their cluster.sync(). A cluster has at most 8 blocks, or 16 once the kernel has "
            "cudaFuncAttributeNonPortableClusterSizeAllowed, and must agree with any __cluster_dims__.",
            {"findings": rows},
        )


def rank_past_cluster(case: Case) -> Iterator[Diagnosis]:
    """Shared memory is accessed in a block that the cluster does not have."""
    return _explain(
        case,
        (Reason.RANK_PAST_CLUSTER,),
        "reaches for {memory} in a block that its cluster does not have",
        "Ranks go from 0 to cluster.num_blocks() - 1, and are not blockIdx. Take a neighbour's rank modulo that "
        "number, and check that the launch gives the cluster the size that the kernel counts on.",
    )


def missing_cluster_sync(case: Case) -> Iterator[Diagnosis]:
    """Blocks of a cluster share their memory with no barrier of the cluster between."""
    return _explain(
        case,
        (Reason.ACROSS_CLUSTER, Reason.BLOCK_NOT_STARTED),
        "shares {memory} between the blocks of a cluster with no cluster.sync() before it",
        "Put cluster.sync() between one block's writes and another's use of them, and before the first access to "
        "another block, which must have started. __syncthreads() orders only the threads of one block.",
    )


def block_left_early(case: Case) -> Iterator[Diagnosis]:
    """A block's shared memory is accessed by another after it may have left."""
    return _explain(
        case,
        (Reason.BLOCK_HAS_LEFT,),
        "accesses {memory} in a block that may have left",
        "End the kernel with cluster.sync(), so that no block leaves, and takes its shared memory with it, while "
        "another still needs that.",
    )


def transaction_count_wrong(case: Case) -> Iterator[Diagnosis]:
    """An mbarrier expects other bytes than its copies send, so its phase never completes."""
    return _explain(
        case,
        (Reason.STALLED_TRANSACTION,),
        "waits for a transaction count that can never complete",
        "In each phase, expect_tx must add up to the bytes, not the elements, of all the copies that name the "
        "barrier. Have one thread expect them, not every thread. A tensor copy counts its whole box, even where that "
        "lies outside the tensor.",
    )


def stage_refilled_in_use(case: Case) -> Iterator[Diagnosis]:
    """A bulk copy overwrites shared memory that is still being used."""
    return _explain(
        case,
        (Reason.STAGE_IN_USE,),
        "refills {memory} while it is still in use",
        "Before the copy, wait until every consumer is done with the stage: on an mbarrier at which they arrive, "
        "after their wgmma.wait_group if they have one, or at a __syncthreads(). If such waits are there, check their "
        "phases: the n-th use of a stage has the parity n & 1.",
        is_out_of_step=True,
    )


def copy_not_complete(case: Case) -> Iterator[Diagnosis]:
    """Data is used before the bulk copy that brings it has completed."""
    return _explain(
        case,
        (Reason.LOAD_IN_FLIGHT,),
        "uses {memory} before its bulk copy has completed",
        "Wait on the copy's own mbarrier first, for the phase in which it completes. Parity counts the uses of that "
        "one barrier, so with several stages it is (iteration / stages) & 1, and a wait for the other parity passes "
        "at once. The barrier must also expect all the copy's bytes. __syncthreads() does not wait for a copy.",
        is_out_of_step=True,
    )


def copy_not_ordered(case: Case) -> Iterator[Diagnosis]:
    """A bulk copy overwrites what threads have put in shared memory, in no order with their use of it."""
    return _explain(
        case,
        (Reason.UNORDERED_COPY,),
        "uses {memory} in no order with a bulk copy into it",
        "If this access wants the copy's data, wait on the copy's mbarrier first. If it belongs before the copy, put "
        "a __syncthreads() between them.",
    )


def phase_never_completes(case: Case) -> Iterator[Diagnosis]:
    """Threads wait on an mbarrier that lacks arrivals, or that has gone past the phase which they wait for."""
    return _explain(
        case,
        (Reason.STALLED_PHASE,),
        "waits for a phase of an mbarrier that never completes",
        "Check that the count in mbarrier.init is the number of arrivals in each phase, and that the n-th use of a "
        "barrier waits with the parity n & 1. In a pipeline, each side must wait for the other at every stage: if one "
        "runs two phases ahead, the other misses its parity.",
    )


def missing_bulk_wait(case: Case) -> Iterator[Diagnosis]:
    """Memory is used while a bulk copy to global memory may still be reading or writing it."""
    return _explain(
        case,
        (Reason.STORE_IN_FLIGHT,),
        "uses {memory} before its bulk copy to global memory is done",
        "The thread that issued the copy must run cp.async.bulk.commit_group and then cp.async.bulk.wait_group, whose "
        ".read form is enough to reuse the source. Other threads then need a __syncthreads() after that wait.",
    )


def missing_wgmma_wait(case: Case) -> Iterator[Diagnosis]:
    """A tile is overwritten while a wgmma may still be reading it."""
    return _explain(
        case,
        (Reason.PRODUCT_IN_FLIGHT,),
        "overwrites {memory} while a wgmma is still reading it",
        "Run wgmma.commit_group and wgmma.wait_group before the tile is written again, with a count that takes in this "
        "group. A barrier does not wait for a wgmma. If other warpgroups write the tile, put a barrier after the wait.",
    )


def missing_proxy_fence(case: Case) -> Iterator[Diagnosis]:
    """A bulk copy or a wgmma reads memory that threads wrote, with no fence for the async proxy between."""
    return _explain(
        case,
        (Reason.MISSING_PROXY_FENCE,),
        "hands {memory} to an asynchronous unit with no fence.proxy.async",
        "Each thread that writes the memory must then run fence.proxy.async, as cuda::ptx::fence_proxy_async() does, "
        "before the barrier or the flag. Those alone do not show ordinary writes to bulk copies or to wgmma, and a "
        "fence that names shared memory does not cover global memory.",
    )


def tensor_map_too_large(case: Case) -> Iterator[Diagnosis]:
    """A tensor map, or a Triton descriptor, describes more memory than its buffer has."""
    return _explain(
        case,
        (Reason.TENSOR_MAP_OVERRUN,),
        "copies through a tensor map that is larger than {memory}",
        "Give the map or descriptor the tensor's true shape and strides, not a shape that is rounded up to whole "
        "tiles. The copy itself fills in, or leaves out, what lies outside the shape, but knows nothing of the "
        "buffer.",
    )


def invalid_bulk_copy(case: Case) -> Iterator[Diagnosis]:
    """A bulk copy or a wgmma does not fit its memory, or has operands that the GPU refuses."""
    return _explain(
        case,
        (Reason.BULK_OVERRUN, Reason.INVALID_BULK_COPY),
        "has an asynchronous operation that does not fit its memory or the GPU's rules",
        "A bulk copy has no mask: its size is in bytes, a multiple of 16, and must fit both ends, so shorten the last "
        "one. A tensor copy needs room for its whole box at a multiple of 128 bytes, and a wgmma for all that its "
        "descriptor's strides reach.",
    )


def missing_dependency_wait(case: Case) -> Iterator[Diagnosis]:
    """A kernel that may start before the previous one has ended uses that one's memory without waiting."""
    return _explain(
        case,
        (Reason.BEFORE_DEPENDENCY,),
        "is a dependent launch, and uses {memory} without waiting for the previous kernel",
        "Call cudaGridDependencySynchronize(), or gdc_wait() in Triton, before the first access to anything that the "
        "previous kernel touches. Or launch without programmatic stream serialization.",
    )
