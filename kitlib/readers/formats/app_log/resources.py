"""What programs print about their GPUs, launches and allocations, as a table of patterns."""

from kitlib.readers.line_patterns import LinePattern, LineReader, opens
from kitlib.readers.values import BUS_ID, COUNT, DIMENSIONS, SIZE, Fields, convert, with_memory_unit

_DEVICE = r"(?P<device>\d+)"
_GPU = rf"(?i:gpu|device|cuda)[ #:]{{0,2}}{_DEVICE}"
_SOME_GPU = rf"(?:{_GPU}|(?i:gpu|cuda|device|vram))"
_MODEL = r"(?P<name>[^,\[@]+?)"
_BUS = rf"(?P<pci_bus_id>{BUS_ID})"
_CAPABILITY = r"(?P<compute_capability>\d+\.\d)"
_BYTES = rf"(?P<bytes>{SIZE})"
_FREE = rf"(?P<free_bytes>{SIZE})"
_TOTAL = rf"(?P<total_bytes>{SIZE})"
_MEMORY_IS = r"(?i: mem(?:ory)?)?(?: ?[:=] ?| )"
_FREE_IS = rf"(?i:free){_MEMORY_IS}(?P<free>{SIZE}|{COUNT})"
_TOTAL_IS = rf"(?i:total){_MEMORY_IS}(?P<total>{SIZE}|{COUNT})"
_ALLOCATING = rf"(?i:allocat(?:ing|ed)) {_BYTES}"
_PURPOSE = r"(?: for (?P<name>\w+))?"
_SHAPE = rf"(?:dim3)?[(\[{{] ?{DIMENSIONS} ?[)\]}}]|\d+(?: ?x ?\d+){{0,2}}"
_BLOCKS_OF_THREADS = rf"(?P<grid_dim_x>{COUNT}) blocks (?:of|with|x) (?P<block_dim>\d+) threads"


def _gpu(regex: str) -> LinePattern:
    """A GPU, and the launch planned for it if the line has one."""

    def act(reader: LineReader, fields: Fields) -> None:
        shape = {name: fields.pop(name) for name in list(fields) if "_dim_" in name}
        reader.add("devices", {"numbering": "cuda"} | _with_capability(fields))
        if shape:
            _launch(reader, shape | {"device": fields.get("device")})

    return LinePattern(regex, act)


def _more_of_gpu(regex: str) -> LinePattern:
    return LinePattern(regex, lambda reader, fields: reader.extend("devices", _with_capability(fields), within=5))


def _free_and_total(reader: LineReader, fields: Fields) -> None:
    """A figure with no unit has that of the total, or else the one in which the total is a GPU's."""
    figures = {f"{name}_bytes": fields.pop(name) for name in ("free", "total")}
    reader.add("devices", {"numbering": "cuda"} | fields | convert(with_memory_unit(figures)))


def _with_capability(fields: Fields) -> Fields:
    if "major" in fields:
        fields["compute_capability"] = f"{fields.pop('major')}.{fields.pop('minor')}"
    return fields


def _allocation(regex: str) -> LinePattern:
    return opens("allocations", regex, state="active")


def _launch(reader: LineReader, fields: Fields) -> None:
    reader.add("launches", {"grid_dim_y": 1, "grid_dim_z": 1} | fields)
    # After a sticky error nothing can be launched, so this is another run.
    _restart(reader, fields)


def _restart(reader: LineReader, fields: Fields) -> None:
    reader.collector.restarts.append(reader.line.number)


PATTERNS = [
    # Miners. xmrig prints threads before blocks.
    _gpu(rf"{_GPU}: {_MODEL} \((?P<sm_count>\d+) SMX?\), using {_BLOCKS_OF_THREADS}"),
    _gpu(
        rf"{_GPU}:? +(?:PCI:{_BUS} )?{_MODEL} @ \d+/\d+ MHz (?P<block_dim>\d+)x(?P<grid_dim>\d+) \d+x\d+ "
        r"arch:(?P<major>\d+)(?P<minor>\d) SMX:(?P<sm_count>\d+)"
    ),
    _gpu(
        rf"CUDA GPU +#{_DEVICE} \S+ {_MODEL} \d+/\d+ MHz smx:(?P<sm_count>\d+) arch:(?P<major>\d+)(?P<minor>\d)"
        rf"(?: mem:\d+/{_TOTAL})?"
    ),
    _gpu(rf"cu(?:da)?-{_DEVICE} +Using Pci Id : \S+ {_MODEL} \(Compute {_CAPABILITY}\) Memory : {_TOTAL}"),
    # The CUDA samples
    _gpu(rf'GPU Device {_DEVICE}: "{_MODEL}" with compute capability {_CAPABILITY}'),
    # llama.cpp
    _gpu(rf"Device {_DEVICE}: {_MODEL}, compute capability {_CAPABILITY}(?:.*VRAM: {_TOTAL})?"),
    _gpu(rf"using device CUDA{_DEVICE} \({_MODEL}\)(?: \({_BUS}\.\d\))? - {_FREE} free"),
    _allocation(rf"CUDA{_DEVICE} +(?P<name>(?:\w+ )?buffer) size = +{_BYTES}"),
    # TensorFlow
    _gpu(rf"device: {_DEVICE}, name: {_MODEL}, pci bus id: {_BUS}\.\d(?:, compute capability: {_CAPABILITY})?"),
    _gpu(rf"StreamExecutor device \({_DEVICE}\): {_MODEL}, Compute Capability {_CAPABILITY}"),
    _gpu(rf"Found device {_DEVICE} with properties:"),
    _more_of_gpu(rf"^(?:name: {_MODEL} )?major: (?P<major>\d+) minor: (?P<minor>\d)"),
    _more_of_gpu(rf"^name: {_MODEL}$"),
    _more_of_gpu(rf"^pciBusID:? {_BUS}\.\d(?: name: {_MODEL} computeCapability: {_CAPABILITY})?"),
    _more_of_gpu(rf"(?:totalMemory|deviceMemorySize): {_TOTAL}(?: freeMemory: {_FREE})?"),
    _more_of_gpu(rf"^(?:Total memory: {_TOTAL}|Free memory: {_FREE})$"),
    _gpu(r"\bMemory usage: (?P<free_bytes>\d+) bytes free, (?P<total_bytes>\d+) bytes total"),
    # ComfyUI
    _gpu(rf"(?:Device|Name):\W* cuda:{_DEVICE} {_MODEL}(?: : \w+)?$"),
    _more_of_gpu(r"^\W*VRAM Total:\W* (?P<total_bytes>\d+)$"),
    _more_of_gpu(r"^\W*VRAM Free:\W* (?P<free_bytes>\d+)$"),
    # Any program
    LinePattern(r"^(?:\(\w+\) )?(?:\S+@\S+)?\$ \S", _restart),  # a shell's prompt
    _gpu(rf"{_SOME_GPU}[^\[\d]*?{_FREE} free,? (?:/ |of |out of )?{_TOTAL} total"),
    LinePattern(rf"{_SOME_GPU}.*?{_FREE_IS}[,;]? +{_TOTAL_IS}", _free_and_total),
    LinePattern(rf"{_SOME_GPU}.*?{_TOTAL_IS}[,;]? +{_FREE_IS}", _free_and_total),
    _allocation(rf"(?:{_GPU}: )?{_ALLOCATING} \((?P<name>[A-Za-z_][\w.\[\]]*)\)"),
    _allocation(rf"{_GPU}: {_ALLOCATING}{_PURPOSE}"),
    _allocation(rf"{_ALLOCATING}{_PURPOSE} on (?:the )?{_SOME_GPU}"),
    LinePattern(rf"(?:{_GPU}: [^\[]*?)?{_BLOCKS_OF_THREADS}", _launch),
    LinePattern(
        rf"(?P<grid_dim_x>{COUNT}) blocks(?:,| and) (?P<block_dim>\d+) threads(?: per block|/block| each)", _launch
    ),
    LinePattern(
        rf"(?P<kernel>[\w:]+) ?<<< ?(?P<grid_dim>{_SHAPE}), ?(?P<block_dim>{_SHAPE})"
        r"(?:, ?(?P<shared_bytes>\d+)[^>]*)? ?>>>",
        _launch,
    ),
    LinePattern(
        r"(?:(?i:launch(?:ing|ed)?(?: kernel)?|kernel)[:= ]+(?:with |'?(?P<kernel>[\w:]*\w)'?[:,]? (?:with )?))?"
        rf"\b(?i:grid(?:[_ ]?(?:dim|size)\w*)?)[:= ]*(?P<grid_dim>{_SHAPE})[,;]? +(?:and )?"
        rf"(?i:block(?:[_ ]?(?:dim|size)\w*)?)[:= ]*(?P<block_dim>{_SHAPE})"
        rf"(?:[,;]? +(?i:smem|shared(?:[_ ]?(?:mem(?:ory)?|bytes))?)[:= ]+(?P<shared_bytes>{SIZE}|{COUNT}))?",
        _launch,
    ),
]
