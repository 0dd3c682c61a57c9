"""The SQLite file that Nsight Systems exports: launches, GPUs, failed calls and, if it was traced, device memory."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from kitlib.errors import ReadError
from kitlib.readers import values
from kitlib.readers.collector import Collector
from kitlib.readers.line_patterns import Format
from kitlib.readers.values import Fields
from kitlib.reference.error_codes import is_sticky

_ON_THE_DEVICE = {2, 3, 5}
"""Of CUPTI's kinds of memory: a device's, an array's and a device's static memory."""
_ANSWERS = {600, 704}
"""cudaErrorNotReady and cudaErrorPeerAccessAlreadyEnabled, which correct programs get all the time."""
_VERSION_SUFFIX = re.compile(r"(?:_v\d+|_pt[sd][sz])+$")
_NOT_FOR_WORK = re.compile(r"Get(?!LastError)|Attribute|CanAccess")
"""Libraries ask such calls whether something exists, and take an error for a no."""


class _Database:
    """Only stored columns of plain tables are read, since a view or a generated column is code."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.tables = {name for (name,) in listed}

    def rows(self, table: str, columns: str) -> Iterator[Fields]:
        """A table with no rows is absent, and an older export lacks some columns."""
        if table not in self.tables:
            return
        # `table_info` leaves generated columns out.
        stored = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        wanted = columns.split()
        selection = ", ".join(column if column in stored else "NULL" for column in wanted)
        for row in self._connection.execute(f"SELECT {selection} FROM {table} NOT INDEXED"):
            yield dict(zip(wanted, row, strict=True))

    def in_order(self, table: str, columns: str) -> list[Fields]:
        return sorted(self.rows(table, f"start {columns}"), key=lambda row: row["start"] or 0)


def _read_bytes(data: bytes, collector: Collector) -> bool:
    if not data.startswith(b"SQLite format 3\0"):
        return False
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.deserialize(data)
            connection.set_authorizer(_only_reading)
            _read(_Database(connection), collector)
    except (sqlite3.Error, LookupError, TypeError, ValueError) as error:
        raise ReadError(f"its SQLite data is damaged or cut short ({error})") from error
    return True


def _only_reading(action: int, *_: object) -> int:
    is_reading = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
    return sqlite3.SQLITE_OK if is_reading else sqlite3.SQLITE_DENY


def _read(database: _Database, collector: Collector) -> None:
    if "StringIds" not in database.tables:
        raise ReadError("it is an SQLite database, but not one of Nsight Systems; export its launches as CSV")
    collector.recognise("nsys")
    strings = {row["id"]: row["value"] for row in database.rows("StringIds", "id value")}
    _read_gpus(database, collector)
    _read_launches(database, strings, collector)
    _read_failed_calls(database, strings, collector)
    _read_memory(database, collector)


def _read_gpus(database: _Database, collector: Collector) -> None:
    """A GPU has CUDA's index only if all the processes that saw it agree on that."""
    indices: dict[int, set[int]] = {}
    for row in database.rows("TARGET_INFO_CUDA_DEVICE", "gpuId cudaId"):
        indices.setdefault(row["gpuId"], set()).add(row["cudaId"])
    columns = "id cuDevice name busLocation totalMemory smCount computeMajor computeMinor"
    for row in database.rows("TARGET_INFO_GPU", columns):
        index, *others = indices.get(row["id"], {None if indices else row["cuDevice"]})
        gpu = {
            "device": None if others else index,
            "numbering": "cuda",
            "name": row["name"],
            "pci_bus_id": values.bus_id(row["busLocation"] or ""),
            "total_bytes": row["totalMemory"],
            "sm_count": row["smCount"],
            "compute_capability": "{computeMajor}.{computeMinor}".format_map(row) if row["computeMajor"] else None,
        }
        collector.add("devices", gpu)


def _read_launches(database: _Database, strings: dict[int, str], collector: Collector) -> None:
    dimensions = {f"{what}{axis.upper()}": f"{what}_dim_{axis}" for what in ("grid", "block") for axis in "xyz"}
    columns = "demangledName shortName deviceId registersPerThread staticSharedMemory dynamicSharedMemory"
    for row in database.in_order("CUPTI_ACTIVITY_KIND_KERNEL", " ".join([columns, *dimensions])):
        launch = {
            "kernel": strings.get(row["demangledName"]) or strings.get(row["shortName"]),
            "device": row["deviceId"],
            "registers": row["registersPerThread"],
            "shared_bytes": (row["staticSharedMemory"] or 0) + (row["dynamicSharedMemory"] or 0),
        }
        collector.add("launches", launch | {column: row[name] for name, column in dimensions.items()})


def _read_failed_calls(database: _Database, strings: dict[int, str], collector: Collector) -> None:
    """The program may have handled any of them, so only an error that ends all later work counts as one."""
    calls = database.rows("CUPTI_ACTIVITY_KIND_RUNTIME", "start nameId returnValue")
    failed = [call for call in calls if call["returnValue"] and call["returnValue"] not in _ANSWERS]
    for call in sorted(failed, key=lambda call: call["start"] or 0):
        api = _VERSION_SUFFIX.sub("", strings.get(call["nameId"], "")[:200])
        finding = collector.add(
            "findings", {"tool": "app", "kind": "api_error", "api": api or None, "error_code": call["returnValue"]}
        )
        if not is_sticky(finding["error_name"] or ""):
            finding["severity"] = "info" if _NOT_FOR_WORK.search(api) else "warning"
        finding["message"] = f"{api or 'A call'} returned {finding['error_name'] or call['returnValue']}"


def _read_memory(database: _Database, collector: Collector) -> None:
    rows = database.in_order("CUDA_GPU_MEMORY_USAGE_EVENTS", "deviceId address bytes memKind memoryOperationType")
    for sequence, row in enumerate(row for row in rows if row["memKind"] in _ON_THE_DEVICE):
        action = "free" if row["memoryOperationType"] else "alloc"
        event = {"device": row["deviceId"], "address": row["address"], "bytes": row["bytes"]}
        collector.add("memory_events", event | {"sequence": sequence, "action": action})


FORMAT = Format("nsys", read_bytes=_read_bytes)
