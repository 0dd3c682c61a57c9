"""Races between streams, and with the host, in racing and ordered pairs."""

import re
import time

import numpy as np
import pytest
from numba import cuda

import kitlib
from kitlib.running.cuda.streams.footprints import Footprint


@cuda.jit
def write(a, first, step):
    a[first + step * cuda.grid(1)] = 1


@cuda.jit
def count(a):
    cuda.atomic.add(a, 0, 1)


def causes(work):
    with kitlib.sanitize() as run:
        work(cuda.to_device(np.zeros(64)), cuda.stream(), cuda.stream())
    return kitlib.diagnose(run.case).query("rule != 'checker_did_not_run'")["rule"].tolist()


def record_then_wait(one, other):
    event = cuda.event()
    event.record(one)
    event.wait(other)


def wait_on_the_host(one, _):
    event = cuda.event()
    event.record(one)
    event.synchronize()


@pytest.mark.parametrize(
    ("between", "races"),
    [
        (lambda one, other: None, True),
        (lambda one, other: other.synchronize(), True),
        (lambda one, other: record_then_wait(other, one), True),
        (record_then_wait, False),
        (wait_on_the_host, False),
        (lambda one, other: one.synchronize(), False),
        (lambda one, other: cuda.synchronize(), False),
        (lambda one, other: write[1, 1](cuda.device_array(1), 0, 1), False),
    ],
)
def test_what_orders_two_launches(between, races):
    def work(a, one, other):
        write[1, 32, one](a, 0, 1)
        between(one, other)
        write[1, 32, other](a, 31, 1)

    assert causes(work) == (["stream_race"] if races else [])


@pytest.mark.parametrize(("second", "races"), [((1, 2), False), ((2, 2), True), ((1, 1), True)])
def test_bytes_decide_and_not_ranges(second, races):
    def work(a, one, other):
        write[1, 16, one](a, 0, 2)
        write[1, 16, other](a, *second)

    assert causes(work) == (["stream_race"] if races else [])


def test_one_line_on_several_streams_is_one_cause_with_the_whole_count():
    with kitlib.sanitize() as run:
        a = cuda.to_device(np.zeros(8))
        for stream in [cuda.stream() for _ in range(3)]:
            write[1, 8, stream](a, 0, 1)
    (evidence,) = kitlib.diagnose(run)["evidence"]
    assert evidence.endswith("3 conflicts in all, between 3 pairs of streams.")


def test_atomics_of_two_streams_do_not_race():
    assert not causes(lambda a, one, other: (count[1, 32, one](a), count[1, 32, other](a)))


def test_a_race_has_both_sides():
    with kitlib.sanitize() as run:
        a = cuda.to_device(np.zeros(8))
        writer, copier = cuda.stream(), cuda.stream()
        write[1, 8, writer](a, 0, 1)
        a[4:].copy_to_host(stream=copier)
    (hazard,) = run.case.hazards.itertuples()
    assert (hazard.first_stream, hazard.first_operation, hazard.first_line) == ("stream writer", "write", 16)
    assert (hazard.second_stream, hazard.second_operation, hazard.hazard) == ("stream copier", "the copy", "RAW")
    assert run.case.findings[["offset", "bytes"]].values.tolist() == [[32, 32]]


def assign(key):
    return lambda host: host.__setitem__(key, 9)


@pytest.mark.parametrize(
    ("touch", "races_a_read", "races_a_write"),
    [
        (assign(slice(None)), True, True),
        (assign([3, 40]), True, True),
        (assign(slice(32, None)), False, False),
        (lambda host: np.add(host, 1, out=host), True, True),
        (lambda host: np.copyto(dst=host, src=9), True, True),
        (lambda host: host[3], False, True),
        (lambda host: host.sum(), False, True),
        (lambda host: host.tolist(), False, True),
        (lambda host: (host[:8], host[40], host[32::2].sum()), False, False),
    ],
)
def test_the_host_touches_pinned_memory_that_a_copy_is_using(touch, races_a_read, races_a_write):
    def work(copy, waits):
        def steps(a, stream, _):
            host = cuda.pinned_array(64)
            copy(a[:32], host[:32], stream)
            if waits:
                stream.synchronize()
            touch(host)
            stream.synchronize()

        return bool(causes(steps))

    def to_device(a, host, stream):
        a.copy_to_device(host, stream)

    def to_host(a, host, stream):
        a.copy_to_host(host, stream)

    assert (work(to_device, False), work(to_host, False)) == (races_a_read, races_a_write)
    assert not work(to_host, True)


@pytest.mark.parametrize(("pins", "races"), [(cuda.pinned, True), (lambda host: memoryview(host), False)])
def test_a_write_to_an_array_that_was_pinned_later(pins, races):
    def work(a, stream, _):
        host = np.zeros(64)
        with pins(host):
            a.copy_to_device(host, stream)
            host[5] = 1
            stream.synchronize()

    assert causes(work) == (["stream_race"] if races else [])


@pytest.mark.parametrize("make", [cuda.managed_array, cuda.mapped_array])
@pytest.mark.parametrize("waits", [False, True])
def test_the_host_reads_what_a_kernel_writes(make, waits):
    def work(*_):
        host = make(32)
        write[1, 32](host, 0, 1)
        if waits:
            cuda.synchronize()
        assert host[7] == 1

    assert causes(work) == ([] if waits else ["stream_race"])


def test_misused_events_and_devices_raise_as_the_driver_does():
    with kitlib.sanitize():
        start, end, untimed = cuda.event(), cuda.event(), cuda.event(timing=False)
        start.record()
        untimed.record()
        for other in (end, untimed):
            with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="INVALID_HANDLE"):
                start.elapsed_time(other)
        write[1, 1](cuda.device_array(1), 0, 1)
        end.record()
        with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="NOT_READY"):
            start.elapsed_time(end)
        end.synchronize()
        assert start.elapsed_time(end) > 0
        with pytest.raises(IndexError):
            cuda.select_device(1)


def test_defer_cleanup_defers():
    with kitlib.sanitize() as run:
        with cuda.defer_cleanup():
            cuda.device_array(4)
            assert run.case.allocations["state"].tolist() == ["active"]
        assert run.case.allocations["state"].tolist() == ["freed"]


def test_a_query_orders_work_only_once_it_succeeds():
    def work(asks):
        def steps(a, one, other):
            event = cuda.event()
            write[1, 32, one](a, 0, 1)
            event.record(one)
            answers.append([event.query() for _ in range(asks)])
            write[1, 32, other](a, 0, 1)

        return causes(steps)

    answers = []
    assert (work(1), work(2)) == (["stream_race"], [])
    assert answers == [[False], [False, True]]


def test_a_time_depends_on_the_work_alone():
    def milliseconds(pause):
        with kitlib.sanitize():
            start, end = cuda.event(), cuda.event()
            start.record()
            write[1, 32](cuda.device_array(32), 0, 1)
            time.sleep(pause)
            end.record()
            end.synchronize()
            return start.elapsed_time(end)

    assert milliseconds(0) == milliseconds(0.02) > 0


def test_streams_are_named_by_their_variables_or_their_lines():
    with kitlib.sanitize() as run:
        a = cuda.to_device(np.zeros(8))
        copy_stream = cuda.stream()
        workers = [cuda.stream() for _ in range(2)]
        for stream in (copy_stream, *workers, cuda.stream()):
            write[1, 8, stream](a, 0, 1)
    *named, last = run.case.hazards[["first_stream", "second_stream"]].stack().unique()
    assert named == ["copy_stream", "stream workers", "stream workers #2"]
    assert re.fullmatch(r"the stream made at test_streams.py:\d+", last)


@pytest.mark.parametrize("last", [1, 200])
def test_a_loop_on_two_streams_is_not_compared_pair_by_pair(last, monkeypatch):
    def work(_, *streams):
        a = cuda.to_device(np.zeros((4, 256)))
        for column in range(200):
            write[1, 4, streams[column % 2]](a.ravel(), column, 256)
        write[1, 4, streams[0]](a.ravel(), last, 256)

    comparisons = []
    conflict = Footprint.conflict
    monkeypatch.setattr(Footprint, "conflict", lambda *pair: comparisons.append(1) or conflict(*pair))
    assert causes(work) == (["stream_race"] if last == 1 else [])
    assert len(comparisons) < 10 * 200


def test_unwritten_bytes_copied_over_written_ones_are_unwritten():
    with kitlib.sanitize() as run:
        target = cuda.to_device(np.zeros(8))
        target[:1].copy_to_device(cuda.device_array(1))
        count[1, 1](target[1:])
        count[1, 1](target)
    assert run.case.findings[["kind", "launch_id"]].values.tolist() == [["uninitialized_read", 1]]


@pytest.mark.parametrize(("row", "column", "races"), [(0, 0, True), (2, 0, True), (3, 0, True), (2, 1, False)])
def test_blocks_that_lie_megabytes_apart_race_only_on_their_own_bytes(row, column, races):
    def work(_, one, other):
        rows = cuda.device_array(4 * 2**18)
        write[4, 1, one](rows, 0, 2**18)
        write[1, 1, other](rows, row * 2**18 + column, 1)

    assert causes(work) == ["stream_race"] * races
