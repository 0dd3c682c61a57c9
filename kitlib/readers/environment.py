"""What a log as a whole says of its program: the framework, the settings, the build and the checks that ran."""

import re

from kitlib.readers import paste
from kitlib.readers.values import Fields, integer

_ENDS_OF_A_TEXT = 1 << 18
"""So many characters at each end of a log are searched for its framework and settings."""

# The most particular first: vLLM and Triton run on PyTorch. A path or a module counts, and a name in prose does not.
_FRAMEWORKS = {
    "vllm": r"vllm[./\\]|desired GPU memory utilization",
    "numba": r"numba[./\\_:]",
    "triton": r"triton[./\\](?:runtime|compiler|language|backends)|Triton Error",
    "pytorch": r"torch[./\\]|PyTorch|TORCH_|ATen|RuntimeError: CUDA error|CUDA out of memory\. Tried",
    "jax": r"jax(?<!ajax)(?:lib)?[./\\]|external/xla",
    "tensorflow": r"tensorflow[./\\](?:core|python|compiler|stream_executor)|_bfc\)",
    "cupy": r"cupy(?<!occupy)[./\\_]",
    "paddle": r"paddle[./\\]",
}
_VARIABLES = [
    "CUDA_LAUNCH_BLOCKING",
    "AMD_SERIALIZE_KERNEL",
    "CUBLAS_LOGINFO_DBG",
    "CUDNN_LOGLEVEL_DBG",
    "CUSPARSE_LOG_LEVEL",
    "CUSOLVERDN_LOG_LEVEL",
    "TF_FORCE_GPU_ALLOW_GROWTH",
]
_SETTINGS = {
    **{name: rf"{name}['\"\] ]{{0,3}}[=:] ?['\"]?(?:[1-9]|[Tt]rue)" for name in _VARIABLES},
    "XLA_PYTHON_CLIENT_PREALLOCATE": r"XLA_PYTHON_CLIENT_PREALLOCATE['\"\] ]{0,3}[=:] ?['\"]?[Ff]alse",
    "expandable_segments": r"expandable_segments(?:: ?True|: memory mapping failed| not supported)",
    "cudaMallocAsync": r"backend:cudaMallocAsync| : cudaMallocAsync|Allocation on device",
    "NCCL_DEBUG": r" NCCL INFO ",
    "collect_env": r"CUDA used to build PyTorch",
    "faulthandler": r"(?:Current t|T)hread 0x[0-9a-f]+ \(most recent call first\)",
    "dmesg": r"NVRM: ",
    "topology": r"GPU0\s.{0,300}CPU Affinity",
    "rocm": r"HIP (?:error|out of memory)|hipError[A-Z]|Memory access fault by GPU node|/opt/rocm|\+rocm\d",
}
_ADVICE = re.compile(r"(?i)\b(?:consider\s+passing|try|try\s+setting|please\s+set)\s+\S*$")
"""What comes before a setting that a message only advises."""
_NO_CODE_FOR_THE_GPU = ("kernel image", "KernelImage", "NO_BINARY", "evice function", "DeviceFunction", "capabilit")
_BUILT_FOR = re.compile(r"(?:entry function '[^'\n]*' for '|supports CUDA capabilities |code=)((?:sm_\d+a? ?)+)")
_HAZARDS = re.compile(r"RACECHECK SUMMARY: ([\d,]{1,20}) hazard")


def of_text(text: str) -> Fields:
    """The columns of `sources` that a log's text fills."""
    is_long = len(text) > 2 * _ENDS_OF_A_TEXT
    ends = f"{text[:_ENDS_OF_A_TEXT]}\n{text[-_ENDS_OF_A_TEXT:]}" if is_long else text
    frameworks = (name for name, signs in _FRAMEWORKS.items() if re.search(signs, ends))
    fields: Fields = {"framework": next(frameworks, None), "settings": " ".join(_settings(ends))}
    if hazards := _HAZARDS.findall(ends):
        fields["declared_hazards"] = sum(integer(count) or 0 for count in hazards) % 2**63
        fields["checks"] = None if "ERROR SUMMARY" in ends else "racecheck"
    if any(sign in ends for sign in _NO_CODE_FOR_THE_GPU):
        built = set(re.findall(r"sm_\d{1,4}", " ".join(_BUILT_FOR.findall(text))))
        fields["architectures"] = " ".join(sorted(built, key=lambda name: int(name.removeprefix("sm_"))))
    return {column: value for column, value in fields.items() if value not in (None, "")}


def _settings(text: str) -> list[str]:
    named = [name for name, pattern in _SETTINGS.items() if re.search(pattern, text)]
    # Pasting may have parted a setting from the words that only advise it.
    printed = paste.as_read(text) if named else ""
    return [name for name in named if _is_on(_SETTINGS[name], printed)]


def _is_on(setting: str, text: str) -> bool:
    starts = (found.start() for found in re.finditer(setting, text))
    return any(not _ADVICE.search(text, max(start - 60, 0), start) for start in starts)
