"""Memory that native code takes from the C library as it goes, and that arena.py frees when the launch has ended."""

from kitlib.running.engine.native.intrinsics import clear, native, realloc, words
from kitlib.running.engine.state.reporting import stop
from kitlib.running.engine.state.tables import MAX_ROWS, SPARE_BYTES, Table
from kitlib.running.engine.state.worker import Stop, Worker

_CHUNK_BYTES = 1 << 16  # or an eighth of what has been taken, if that is more
_MOST_POOL_BYTES = 6 << 30


@native
def append(worker: Worker, table: Table, row_bytes: int) -> int:
    """Gives the index of a new row of zeros, and may move the table. If it is full, the launch stops."""
    if table.last + 1 == table.capacity:
        start = realloc(table.start, 2 * table.capacity * row_bytes) if table.capacity < MAX_ROWS else 0
        if not start:
            stop(worker, Stop.OUT_OF_MEMORY)
            return table.last
        table.start = start
        table.capacity *= 2
    table.last += 1
    clear(table.start + table.last * row_bytes, row_bytes)
    return table.last


@native
def take(worker: Worker, size: int) -> int:
    """Bytes that never move. If there are no more, the launch stops, and the spare ones serve until it has."""
    pool = worker.detector.pool
    if pool.next + size > pool.end:
        chunk_bytes = max(_CHUNK_BYTES, pool.bytes >> 6 << 3)
        chunk = realloc(0, chunk_bytes) if pool.bytes < _MOST_POOL_BYTES else 0
        if chunk:
            words(chunk)[0] = pool.newest_chunk
            pool.newest_chunk = chunk
            pool.bytes += chunk_bytes
            pool.next = chunk + 8
            pool.end = chunk + chunk_bytes
        else:
            stop(worker, Stop.OUT_OF_MEMORY)
            pool.next = pool.spare
            pool.end = pool.spare + SPARE_BYTES
    pool.next += size
    return pool.next - size
