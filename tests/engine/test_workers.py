"""Findings, counts and results are the same for any number of workers."""

import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numba import cuda

import kitlib
from kitlib.running.engine import cpu_backend, launcher, shadow_memory, team

BLOCKS, THREADS = 24, 33
SIZE = BLOCKS * THREADS
SOURCE = """
enum { READ, WRITE, WRITE_BYTE, ADD, SWAP, SHARE, BARRIER, LEAVE, TRAP };
// A step is an action, a buffer, the first block that takes it, and an index made of the block's and the thread's.
template <bool swaps> __device__ void take_steps(int* filled, int* fresh, int* sums, const int* steps, int count) {
    __shared__ int tile[33];
    int sum = blockIdx.x + 1;
    for (const int* step = steps; step < steps + 6 * count; step += 6) {
        if (blockIdx.x < step[2]) continue;
        int* word = (step[1] ? fresh : filled) + (int)(blockIdx.x * step[3] + threadIdx.x * step[4]) + step[5];
        switch (step[0]) {
            case READ: sum += *word; break;
            case WRITE: *word = sum; break;
            case WRITE_BYTE: *(char*)word = sum; break;
            case ADD: atomicAdd(word, 3); break;
            case SWAP: if (swaps) sum += atomicExch(word, sum); break;
            case SHARE: tile[threadIdx.x] = sum; sum += tile[threadIdx.x / 2]; break;
            case BARRIER: __syncthreads(); break;
            case LEAVE: if (threadIdx.x == 7) return; break;
            case TRAP: if (threadIdx.x == 9 && blockIdx.x == step[2]) __trap();
        }
    }
    sums[blockIdx.x * blockDim.x + threadIdx.x] = sum;
}
__global__ void adds(int* filled, int* fresh, int* sums, const int* steps, int count) {
    take_steps<false>(filled, fresh, sums, steps, count);
}
__global__ void swaps(int* filled, int* fresh, int* sums, const int* steps, int count) {
    take_steps<true>(filled, fresh, sums, steps, count);
}
__global__ void sum_floats(float* total) { atomicAdd(total, 1.0f / (blockIdx.x * 33 + threadIdx.x + 1)); }
__global__ void sum_by_block(float* totals) { atomicAdd(totals + blockIdx.x, 0.5f); }
__global__ void greet(int* out) { if (!threadIdx.x && blockIdx.x % 8 == 0) printf("%d\\n", out[blockIdx.x] += 5); }
__global__ void tell_time(long long* out) { if (!threadIdx.x) out[blockIdx.x] = clock64(); }
__global__ void wait_for_next(volatile int* flags) {
    if (threadIdx.x) return;
    while (blockIdx.x == 11 && !flags[12]);
    flags[blockIdx.x] = 1;
}
__global__ void spin(int* out) {
    if (blockIdx.x == 9) out[-1] = out[0] = 1;
    for (int round = 0; blockIdx.x == 9;) asm volatile("add.s32 %0, %0, 1;" : "+r"(round) : : "memory");
}
"""
CLUSTERS = """
#include <cooperative_groups.h>
__global__ void __cluster_dims__(3, 1, 1) pass_on(int* out) {
    __shared__ int mine;
    auto cluster = cooperative_groups::this_cluster();
    if (!threadIdx.x) mine = blockIdx.x;
    cluster.sync();
    if (!threadIdx.x) out[blockIdx.x] = *cluster.map_shared_rank(&mine, (cluster.block_rank() + 1) % 3);
    cluster.sync();
}
"""
RUN_IN_THREADS = team.Team.run
READ, WRITE, WRITE_BYTE, ADD, SWAP, SHARE, BARRIER, LEAVE, TRAP = range(9)
OWN, STRIDED, ONE_WORD = (THREADS, 1, 0), (1, BLOCKS, 0), (0, 0, 5)
INDICES = [OWN, OWN, STRIDED, ONE_WORD, (THREADS, 1, 1), (1, 0, 0), (-THREADS, 1, SIZE - THREADS), (THREADS, 1, SIZE)]
STEPS = st.tuples(
    st.integers(READ, TRAP), st.integers(0, 1), st.sampled_from([0, 0, 5, 17, 23]), st.sampled_from(INDICES)
)


@pytest.fixture(scope="module")
def module():
    return kitlib.Module.from_cuda(SOURCE)


@pytest.fixture
def teams():
    """Whether the work of each has stood. One takes over after a block, and 50 threads use up the detailed rows."""
    stood = []
    settle = team.Team.settle
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(launcher, "STEPS_A_PAUSE", 1)
        patch.setattr(launcher, "DETAILED_DETECTIONS", 50)
        patch.setattr(team, "SECONDS_A_WORKER", 1e-12)
        patch.setattr(launcher, "SECONDS_ALONE", 0)
        patch.setattr(team.Team, "settle", lambda self: settle(self) or stood.append(self.stands))
        # Stretches this short would all go to the thread that starts first.
        patch.setattr(team.Team, "run", take_turns)
        yield stood


def take_turns(self, look):
    turn = 0
    while places := self._claim():
        self._take(self.arenas[turn % len(self.arenas)], places)
        turn += 1


def observed(kernel, steps, workers, on_stream):
    """All that a user, a later launch or the debugger can learn of the launch."""
    results = []
    read = cpu_backend.result_of
    with pytest.MonkeyPatch.context() as patch, kitlib.sanitize(workers=workers) as run:
        patch.setattr(cpu_backend, "result_of", lambda *args: results.append((args[0], args[1])) or read(*args))
        arrays = [cuda.to_device(np.arange(SIZE, dtype=np.int32)), *(kitlib.empty(SIZE, np.int32) for _ in range(2))]
        table = cuda.to_device(np.array([[*step[:3], *step[3]] for step in steps], np.int32))
        kernel[BLOCKS, THREADS, cuda.stream() if on_stream else 0](*arrays, table, len(steps))
    launch, outcome = results[0]
    buffers = {name: buffer for buffer, name in launch.buffers.items()}
    case = run.case
    frames = [frame.drop(columns="address", errors="ignore") for frame in (case.findings, case.hazards, case.accesses)]
    memory = {name: (each.data.tobytes(), each.written_flags(0, each.size).tobytes()) for name, each in buffers.items()}
    touched = {
        (launch.buffers[buffer], kind): each
        for (buffer, kind), each in outcome.touched.items()
        if buffer in launch.buffers
    }
    return (
        frames,
        memory,
        {key: (each.start, each.flags(each.start, each.stop).tobytes()) for key, each in touched.items()},
    )


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["adds", "swaps"]), st.lists(STEPS, min_size=1, max_size=4), st.integers(2, 5), st.booleans())
def test_any_number_of_workers_gives_the_same(module, teams, name, steps, workers, on_stream):
    (frames, *alone), (teams_frames, *in_team) = (observed(module[name], steps, n, on_stream) for n in (1, workers))
    assert in_team == alone
    for frame, teams_frame in zip(frames, teams_frames, strict=True):
        pd.testing.assert_frame_equal(teams_frame, frame)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["adds", "swaps"]), st.lists(STEPS, min_size=1, max_size=4), st.integers(1, 4))
def test_a_launch_leaves_the_shadows_blank_for_the_next(module, teams, name, steps, workers):
    with pytest.MonkeyPatch.context() as patch, kitlib.sanitize(workers=workers):
        patch.setattr(shadow_memory, "_kept", kept := [])
        patch.setattr(team.Team, "is_dense", lambda *_: True)
        # So large that only the ranges in use are cleared.
        arrays = [kitlib.zeros(20 * SIZE, np.int32) for _ in range(3)]
        table = np.array([[*step[:3], *step[3]] for step in steps], np.int32)
        module[name][BLOCKS, THREADS](*arrays, table, len(steps))
    reused = [memory for memory in kept if not memory._is_for_team]
    assert reused and not any(memory._bytes[: 8 << 20].any() for memory in reused)


@pytest.mark.parametrize(
    ("name", "steps", "stands"),
    [
        ("adds", [(READ, 0, 0, OWN), (WRITE, 0, 0, OWN), (WRITE, 1, 0, STRIDED)], True),
        ("adds", [(READ, 0, 0, ONE_WORD), (SHARE, 0, 0, OWN), (WRITE, 1, 0, (THREADS, 1, 1))], True),
        ("adds", [(ADD, 0, 0, ONE_WORD)], True),
        ("adds", [(ADD, 0, 0, ONE_WORD), (READ, 0, 23, ONE_WORD)], False),
        ("adds", [(ADD, 1, 5, ONE_WORD)], False),
        ("swaps", [(SWAP, 0, 0, ONE_WORD)], False),
        ("adds", [(WRITE, 0, 0, OWN), (READ, 0, 17, (THREADS, 1, 1))], False),
        ("adds", [(WRITE, 1, 0, STRIDED), (WRITE_BYTE, 1, 23, OWN)], False),
    ],
)
def test_a_teams_work_stands_unless_its_blocks_share_what_they_write(module, teams, name, steps, stands):
    observed(module[name], steps, 3, False)
    assert teams == [stands]


def test_a_sum_of_floats_keeps_its_order(module, teams):
    totals = np.zeros((2, 1), np.float32)
    for total, workers in zip(totals, (1, 4), strict=True):
        assert kitlib.status(kitlib.run(module["sum_floats"], BLOCKS, THREADS, total, workers=workers)) == "clean"
    assert totals[0] == totals[1] > 7


def test_a_sum_of_floats_is_tried_on_one_worker_first(module, teams, monkeypatch):
    stretches = []
    take = team.Team._take
    monkeypatch.setattr(team.Team, "run", RUN_IN_THREADS)
    monkeypatch.setattr(team.Team, "_take", lambda *args, **named: stretches.append(take(*args, **named)))
    kitlib.run(module["sum_floats"], BLOCKS, THREADS, np.zeros(1, np.float32), workers=4)
    assert teams == [False] and len(stretches) == 1


def test_float_atomics_on_each_blocks_own_word_leave_a_team_standing(module, teams, monkeypatch):
    monkeypatch.setattr(team.Team, "run", RUN_IN_THREADS)
    totals = np.zeros(BLOCKS, np.float32)
    kitlib.run(module["sum_by_block"], BLOCKS, THREADS, totals, workers=4)
    assert teams == [True] and (totals == THREADS / 2).all()


def test_a_kernel_prints_once_and_in_order(module, teams, capsys):
    kitlib.run(module["greet"], BLOCKS, THREADS, np.arange(BLOCKS, dtype=np.int32), workers=4)
    assert capsys.readouterr().out == "5\n13\n21\n"


def test_the_clock_is_that_of_one_worker(module, teams):
    times = np.zeros((2, BLOCKS), np.int64)
    for row, workers in zip(times, (1, 4), strict=True):
        kitlib.run(module["tell_time"], BLOCKS, THREADS, row, workers=workers)
    assert (times[0] == times[1]).all()


def test_a_block_may_wait_for_a_later_one(module, teams):
    flags = np.zeros(BLOCKS, np.int32)
    assert kitlib.status(kitlib.run(module["wait_for_next"], BLOCKS, THREADS, flags, workers=4)) == "clean"
    assert flags.all()


def test_a_cluster_stays_with_one_worker(teams):
    out = np.zeros(BLOCKS, np.int32)
    assert kitlib.status(kitlib.run(kitlib.Kernel.from_cuda(CLUSTERS), BLOCKS, THREADS, out, workers=3)) == "clean"
    assert teams == [True]
    assert out.tolist() == [block // 3 * 3 + (block + 1) % 3 for block in range(BLOCKS)]


def test_the_debugger_has_the_inputs_that_a_team_overwrote(module, teams):
    values = np.arange(40 * SIZE, dtype=np.int32)
    steps = np.array([[READ, 0, 0, 40 * THREADS, 40, 0], [WRITE, 0, 0, 40 * THREADS, 40, 0]], np.int32)
    case = kitlib.run(module["adds"], BLOCKS, THREADS, values, values[:1].copy(), values.copy(), steps, 2, workers=3)
    assert teams == [True]
    for element in (0, 40 * (SIZE - 1)):
        history = kitlib.history(case, "filled", element)
        assert history["value"].tolist()[-2:] == [element, values[element]]


def test_undoing_a_team_leaves_what_the_host_wrote_meanwhile(module, teams, monkeypatch):
    values = np.zeros(SIZE, np.int32)
    steps = np.array([[WRITE, 0, 0, 0, 0, 5], [WRITE, 0, 0, 1, 0, 8]], np.int32)
    monkeypatch.setattr(team.Team, "run", lambda *args: take_turns(*args) or values.put(100, 7))
    kitlib.run(module["adds"], BLOCKS, THREADS, values, values.copy(), values.copy(), steps, 2, workers=3)
    assert teams == [False]
    assert values[100] == 7


def test_threads_fill_a_large_buffer_side_by_side(module, teams, monkeypatch):
    """Each word of the bitmap of written bytes is set by several workers at once."""
    monkeypatch.setattr(team.Team, "run", RUN_IN_THREADS)
    blocks, threads = 64, 1024
    steps = np.array([[WRITE, 1, 0, 1, blocks, 0], [READ, 1, 0, 1, blocks, 0]], np.int32)
    with kitlib.sanitize(workers=8) as run:
        fresh, sums = (kitlib.empty(blocks * threads, np.int32) for _ in range(2))
        module["adds"][blocks, threads](sums, fresh, sums, cuda.to_device(steps), 2)
        assert (fresh.copy_to_host().reshape(threads, blocks) == np.arange(1, blocks + 1)).all()
    assert teams == [True]
    assert run.case.findings.empty


def test_one_worker_goes_on_if_no_thread_can_be_started(module, teams, monkeypatch):
    monkeypatch.setattr(team.Team, "run", RUN_IN_THREADS)
    monkeypatch.setattr("concurrent.futures.thread._shutdown", True)
    _, memory, _ = observed(module["adds"], [(ADD, 0, 0, ONE_WORD)], 3, False)
    assert teams == [False]
    assert np.frombuffer(memory["filled"][0], np.int32)[5] == 5 + 3 * SIZE


def test_ctrl_c_stops_a_team_and_keeps_its_findings(module, teams, monkeypatch, ctrl_c_after):
    def interrupt_once_spinning():
        while not out[0]:
            threading.Event().wait(0.01)
        ctrl_c_after(0.05)

    monkeypatch.setattr(team.Team, "run", RUN_IN_THREADS)
    out = np.zeros(1, np.int32)
    threading.Thread(target=interrupt_once_spinning, daemon=True).start()
    with pytest.raises(KeyboardInterrupt), kitlib.sanitize(workers=2, max_steps=2**36) as run:
        kitlib.run(module["spin"], BLOCKS, 1, out)
    assert teams == [True]
    assert run.case.findings["kind"].tolist() == ["invalid_access", "tool_error"]
    assert run.case.findings["line"].iloc[1] == SOURCE.splitlines().index("__global__ void spin(int* out) {") + 3
    assert not any(thread.name.startswith("kitlib worker") for thread in threading.enumerate())


@pytest.mark.parametrize("workers", [0, -1, 1.5, "all"])
def test_workers_must_be_a_count(workers):
    with pytest.raises(kitlib.KitlibError, match="workers is how many cores"):
        kitlib.sanitize(workers=workers)
