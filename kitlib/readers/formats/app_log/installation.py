"""Errors that come from how the driver and CUDA's libraries are installed, and that have no CUDA error's name."""

import re

from kitlib.case.reasons import Reason
from kitlib.readers.formats.app_log import any_error
from kitlib.readers.formats.app_log.nearby import add_error, recent_error
from kitlib.readers.formats.app_log.prose import is_prose
from kitlib.readers.line_patterns import LinePattern, LineReader, ignores
from kitlib.readers.values import Fields

_LIBRARY = r"(?:lib)?(?:cudart|cublas|cudnn|cufft|cusparse|cusolver|curand|cupti|nccl|nvrtc|nvJitLink|nvinfer)"
_LIBRARY_FILE = rf"{_LIBRARY}[\w-]*\.(?:so[.\d]*|dll)"
_VIDEO_FILE = r"(?:lib(?:nvidia-encode|nvcuvid)\.so[.\d]*|(?:nvEncodeAPI(?:64)?|nvcuvid)\.dll)"
_NVIDIAS = re.compile(r"(?i)nvidia|cuda|nvenc|nvdec|optix")
_GOES_ON = re.compile(r"(?i)\b(?:warn\w*|info|debug|falling back)\b")
_OPENS_A_MESSAGE = re.compile(r"(?i)(?:^|[:\]] ?(?:the |your )?)(?:nvidia |cuda ){0,2}$")
_DRIVER_TOO_OLD = (
    r"(?i:driver(?: version)?(?: \(?[\d.]+\)?)? is too old|insufficient (?:\w+ )?driver version"
    r"|driver does not support the required (?:\w+ ){1,2}version)"
    r"|unsatisfied condition: cuda ?>= ?\d[\d.]*"
)


def _says(reason: Reason, *regexes: str) -> LinePattern:
    """A line that holds any of these is one finding."""

    def act(reader: LineReader, fields: Fields) -> None:
        before, _, after = reader.matched.partition(fields["said"])
        if not is_prose(before, after):
            add_error(reader, {"kind": "other", "reason": reason.value})

    return LinePattern(rf"^.*?(?P<said>{'|'.join(regexes)}).*", act)


def _old_driver(reader: LineReader, fields: Fields) -> None:
    """A program's own check of the driver's version, unless the line has CUDA's error too."""
    any_error.failed_check(reader, fields)
    if recent_error(reader, within=0):
        return
    line = reader.matched
    before, _, after = line.partition(fields["subject"])
    # Other makes have drivers too, and a program that only warns can do without.
    is_fatal = _NVIDIAS.search(line) and not _GOES_ON.search(line)
    if is_fatal and _OPENS_A_MESSAGE.search(before) and not is_prose(before, after):
        add_error(reader, fields | {"error_name": "cudaErrorInsufficientDriver"})


PATTERNS = [
    # TensorFlow and others look for libraries that they can do without.
    ignores(
        r"^.*(?:dso_loader|Could not load dynamic library|(?i:\bwarn\w*|\binfo)\W)"
        rf".*(?:{_LIBRARY_FILE}|{_VIDEO_FILE}|libcuda\.so).*"
    ),
    _says(
        Reason.DRIVER_MISMATCH,
        r"(?i:driver/library version mismatch)|NVML_ERROR_LIB_RM_VERSION_MISMATCH|NVRM: API mismatch",
        r"kernel version [\d.]+ does not match DSO version",
    ),
    _says(
        Reason.NO_DRIVER,
        r"NVIDIA-SMI has failed because it couldn't communicate|Found no NVIDIA driver on your system",
        r"could not select device driver .* with capabilities: \[\[gpu|(?i:nvml error: driver not loaded)",
        r"libcuda\.so[.\d]*: cannot open shared object|Cannot load (?:libcuda\.so|nvcuda\.dll)",
    ),
    _says(Reason.NO_VIDEO_LIBRARY, rf"{_VIDEO_FILE}: cannot open shared object|Cannot load {_VIDEO_FILE}"),
    LinePattern(rf"^.*?(?P<subject>{_DRIVER_TOO_OLD}).*", _old_driver),
    _says(
        Reason.GPU_NOT_IN_BUILD,
        r"nvrtc: error: invalid value for --gpu-architecture",
        r"(?:nvcc|ptxas) fatal *: (?:Unsupported gpu architecture '\w+'|Value 'sm_\w+' is not defined for option)",
    ),
    _says(
        Reason.LIBRARY_VERSION,
        r"Loaded runtime CuDNN library: .* but source was compiled with|cuDNN version incompatibility",
        r"The detected CUDA version \S+ mismatches the version|were compiled with different CUDA (?:major )?versions",
        r"Installed CUDA version \S+ does not match the version",
        r"Found (?:cu[A-Z]\w+|CUDA) version \d+, but JAX was built against",
        rf"undefined symbol: _*(?:{_LIBRARY}|cuda[A-Z])|{_LIBRARY_FILE}: (?:undefined symbol|version \S+ not found)",
        rf"version {_LIBRARY_FILE} not defined in file",
    ),
    _says(
        Reason.LIBRARY_MISSING,
        rf"{_LIBRARY_FILE}(?:: cannot open shared object| is not found or cannot be loaded)",
        rf"(?:Could not|Unable to|Failed to) (?:load|locate) (?:library |any of \{{)?{_LIBRARY_FILE}",
    ),
]
