"""Accesses that repeat one instruction take the quick checks. They must get the verdicts of the full one."""

from functools import cache
from itertools import combinations

import numpy as np
import pytest
from cuda_source import alarms, run
from hypothesis import given, settings
from hypothesis import strategies as st

import kitlib

THREADS, CELLS, ROUNDS, STEPS = 4, 11, 3, 3
NOTHING, READ, WRITE = range(3)
# In each round the threads read and write as a script says, and then, between two barriers, only read.
SCRIPTED = f"""__global__ void k(int2* script, int* filled, int* out, int* buffer, int rounds, int steps) {{
    DECLARATION
    int t = threadIdx.x, sum = 0;
    if (t == 0) for (int i = 0; i < *filled; i++) cells[i] = -1;
    __syncthreads();
    #pragma unroll 1
    for (int round = 0; round < rounds; round++) {{
        int2* mine = script + (round * {THREADS} + t) * 2 * steps;
        #pragma unroll 1
        for (int i = 0; i < steps; i++) {{
            if (mine[i].x == {READ}) sum += cells[mine[i].y];
            if (mine[i].x == {WRITE}) cells[mine[i].y] = mine + i - script;
        }}
        __syncthreads();
        #pragma unroll 1
        for (int i = steps; i < 2 * steps; i++) if (mine[i].x == {READ}) sum += cells[mine[i].y];
        __syncthreads();
    }}
    out[t] = sum;
}}"""
DECLARATIONS = {"shared": f"__shared__ int cells[{CELLS}];", "global": "int* cells = buffer;"}


@cache
def scripted(space):
    return kitlib.Kernel.from_cuda(SCRIPTED.replace("DECLARATION", DECLARATIONS[space]))


def script_from(random):
    """In a round each cell is one thread's, or is only read. One access may break that rule."""
    script = np.zeros((ROUNDS, THREADS, 2, STEPS, 2), np.int32)
    cells = random.choices(range(CELLS), k=random.randint(1, 3))
    for round_ in script:
        owners = {cell: random.randrange(THREADS) for cell in cells if random.random() < 0.5}
        for thread, (mixed, reading) in enumerate(round_):
            for step in range(STEPS):
                cell = random.choice(cells)
                allowed = [READ] if cell not in owners else [READ, WRITE] if owners[cell] == thread else []
                mixed[step] = random.choice([*allowed, NOTHING]), cell
                reading[step] = random.choice([READ, NOTHING]), random.choice(cells)
    if random.random() < 0.5:
        round_, thread, step = map(random.randrange, (ROUNDS, THREADS, STEPS))
        script[round_, thread, 0, step] = random.choice([READ, WRITE]), random.choice(cells)
    return script


def verdict_of(script, filled):
    written = set(range(filled))
    verdict = set()
    for phase in script.swapaxes(1, 2).reshape(-1, THREADS, STEPS, 2).tolist():
        accesses = [(thread, action, cell) for thread, steps in enumerate(phase) for action, cell in steps if action]
        for (one, action, cell), (other, others_action, others_cell) in combinations(accesses, 2):
            if one != other and cell == others_cell and WRITE in (action, others_action):
                return {"race"}
        for _, action, cell in accesses:
            if action == WRITE:
                written.add(cell)
            elif cell not in written:
                verdict.add("uninitialized_read")
    return verdict


@pytest.mark.parametrize("space", DECLARATIONS)
@settings(max_examples=250)
@given(script=st.randoms(use_true_random=True).map(script_from), filled=st.sampled_from([CELLS, CELLS, 9, 8, 3]))
def test_scripted_accesses_get_the_verdict_of_a_model(space, script, filled):
    arrays = np.int32([filled]), np.zeros(THREADS, np.int32), kitlib.empty(CELLS, np.int32)
    found = alarms(kitlib.run(scripted(space), 1, THREADS, script, *arrays, ROUNDS, STEPS))
    assert (found & {"race"} or found) == verdict_of(script, filled)


FILLED_TILE = "__shared__ int s[64]; s[t] = t; __syncthreads();"


@pytest.mark.parametrize(
    "write",
    [
        "s[3] = 9;",
        "atomicAdd(s + 3, 1);",
        "put(s + 3);",
        "(out[1000] ? out : s)[3] = 9;",
        "if (out[1000]) __syncthreads(); s[3] = 9;",
        'asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p bar.sync 0; }" :: "r"(out[1000])); s[3] = 9;',
    ],
)
def test_any_write_before_the_next_barrier_races_with_reads_of_a_tile(write):
    above = "__device__ __noinline__ void put(int* place) { *place = 9; }"
    body = f"{FILLED_TILE} out[t] = s[t & 7]; BARRIER if (t == 63) {{ {write} }} __syncthreads(); out[64 + t] = s[t];"
    assert alarms(run(body.replace("BARRIER", "__syncthreads();"), above=above)[0]) == set()
    assert alarms(run(body.replace("BARRIER", ""), above=above)[0]) == {"race"}


def test_threads_that_come_from_another_barrier_may_write_the_tile():
    wait = 'asm volatile("barrier.sync 0; // {}" ::: "memory");'
    body = f"""__shared__ int s[64]; s[t] = t;
    if (t < 32) {{ {wait.format("readers")} out[t] = s[t]; }} else {{ {wait.format("writers")} s[t - OFFSET] = -1; }}
    __syncthreads(); out[64 + t] = s[t];"""
    assert alarms(run(body.replace("OFFSET", "0"))[0]) == set()
    assert alarms(run(body.replace("OFFSET", "32"))[0]) == {"race"}


def test_a_line_that_has_read_in_a_reading_phase_is_checked_in_other_phases():
    body = f"""{FILLED_TILE}
    #pragma unroll 1
    for (int i = 0; i < 3 + out[1000]; i++) {{
        out[t] += s[t / 2];
        __syncthreads();
        if (i == 1) {{ s[t] = -1; BARRIER }}
    }}"""
    assert alarms(run(body.replace("BARRIER", "__syncthreads();"))[0]) == set()
    assert alarms(run(body.replace("BARRIER", ""))[0]) == {"race"}


def test_a_tile_that_one_block_filled_is_unwritten_in_the_next():
    body = "__shared__ int s[64]; if (b == 0 || t < {}) s[t] = t; __syncthreads(); out[64 * b + t] = s[63 - t] + 1;"
    assert alarms(run(body.format(64), grid=2)[0]) == set()
    findings = run(body.format(63), grid=2)[0].findings
    assert findings[["kind", "block_x", "thread_x"]].to_numpy().tolist() == [["uninitialized_read", 1, 0]]


@pytest.mark.parametrize(("last", "kinds"), [(15, []), (16, ["invalid_access"])])
def test_wide_reads_of_a_tile_are_checked_and_counted(last, kinds):
    body = f"""__shared__ __align__(16) int s[64]; s[t] = t; __syncthreads();
    ((int4*)out)[t] = ((int4*)s)[t == 60 ? {last} : t & 7];"""
    case, _ = run(body)
    assert case.findings["kind"].tolist() == kinds
    (reads,) = case.accesses.query("space == 'shared' and access == 'read'").itertuples()
    assert (reads.occurrences, reads.bytes, reads.max_offset) == (64, 1024, 16 * last)


def test_a_tile_with_many_readers_still_races_with_a_late_write():
    body = """__shared__ short s[64]; int sum = 0; s[t] = t; __syncthreads();
    for (int i = 0; i < 64 + out[1000]; i++) sum += s[i];
    {} if (t == 40) s[3] = 9;
    out[t] = sum;"""
    assert kitlib.status(run(body.format("__syncthreads();"))[0]) == "clean"
    case, _ = run(body.format(""))
    assert case.findings["occurrences"].sum() == 1 + 23  # the write, and each reader after it


@pytest.mark.parametrize(
    ("last_byte", "kinds"),
    [(252, []), (256, ["invalid_access"]), (-4, ["invalid_access"]), (6, ["misaligned_access"])],
)
@pytest.mark.parametrize("unused_write", ["", "if (out[1000]) s[0] = 1;"])
def test_a_line_that_reads_a_tile_with_many_readers_is_still_checked_and_counted(last_byte, kinds, unused_write):
    body = f"""__shared__ int s[64]; s[t] = t; __syncthreads();
    out[t] = *(int*)((char*)s + (t == 60 ? {last_byte} : t < 8 ? 252 * (t & 1) : 4 + out[1000]));
    {unused_write}"""
    case, _ = run(body)
    assert case.findings["kind"].tolist() == kinds
    (reads,) = case.accesses.query("space == 'shared' and access == 'read'").itertuples()
    assert (reads.occurrences, reads.min_offset, reads.max_offset) == (64, min(last_byte, 0), max(last_byte, 252))


def test_a_word_with_many_readers_in_one_block_still_records_those_of_the_next():
    body = "out[64 * b + t] = out[1000]; __syncthreads(); if (b == {} && t == 0) out[1000] = 1;"
    assert kitlib.status(run(body.format(0), grid=1)[0]) == "clean"
    for writer in (0, 1):
        assert set(run(body.format(writer), grid=2)[0].findings["kind"]) == {"race"}


@pytest.mark.parametrize("size", [1024, 1 << 18])
def test_a_launch_inherits_nothing_from_the_one_before(size):
    every_word = f"for (int i = t; i < {size}; i += 64)"
    sum_then_write = f"int n = 0; {every_word} n += out[i] + out[i ^ 1]; __syncthreads(); {every_word} out[i] = n;"
    for body in (sum_then_write, f"{every_word} out[i ^ 37] = 1;", sum_then_write):
        assert run(body, size=size)[0].findings.empty


def test_sizes_may_mix_in_one_buffer():
    wide_then_bytes = "((int4*)out)[t] = make_int4(1, 2, 3, 4); {} out[512 + t] = ((char*)out)[16 * (63 - t) + 5];"
    assert kitlib.status(run(wide_then_bytes.format("__syncthreads();"))[0]) == "clean"
    assert set(run(wide_then_bytes.format(""))[0].findings["kind"]) == {"race"}
