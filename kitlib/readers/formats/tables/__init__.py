"""Tables of launches or GPUs: the CSV of ncu, nvprof, Nsight Systems and nvidia-smi, and a user's own CSV or JSON.

Another format that is a table declares its own `Table`, and has `layouts` part its cells.
"""

from kitlib.readers.formats.tables import json_rows, layouts
from kitlib.readers.formats.tables.quoted_lines import join_quoted_lines
from kitlib.readers.line_patterns import Format, LinePattern, Regex, Turn, watches

_HEADER = r'(?i)(?:^|[,;\t|]|  )[ "]*(?:grid|grdx|(?:num_?)?blocks|metric.name|pci.bus|memory.{0,2}(?:total|used|free))'
_ANY_HEADER = Regex(f"(?m){_HEADER}")


def _rejoin(text: str) -> str:
    return join_quoted_lines(text) if '"' in text and _ANY_HEADER.search(text) is not None else text


def _summary(regex: str, command: str) -> LinePattern:
    """A profiler's table of times, which says nothing that bears on a crash."""
    problem = f"this summary has no grids or blocks; `{command}` prints them"
    return LinePattern(regex, lambda reader, fields: reader.collector.warn(reader.line.number, problem))


_PATTERNS = [
    LinePattern(_HEADER, layouts.read_header),
    # Another format claims a comment, and people paste a profile into their source.
    watches(r"^//.*  Gri?dX", layouts.read_header),
    _summary(r'Time\(%\)\W+Time\W+Calls\W+Avg\W+Min\W+Max\W+Name"?$', "nvprof --print-gpu-trace"),
    _summary(r'\bInstances\W.*(?:StdDev|Max\w*)(?: \(\w+\))?\W+Name"?$', "nsys stats -r cuda_gpu_kern_gb_sum FILE"),
]

FORMAT = Format("table", _PATTERNS, json_rows.read, Turn.ANY_TABLE, _rejoin)
