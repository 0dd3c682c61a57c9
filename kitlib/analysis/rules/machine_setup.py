"""Causes in what is installed on the machine: the driver, the libraries, and the build of the program."""

from collections.abc import Iterator

import pandas as pd

from kitlib.analysis.frame_rows import RowValues, first, having, matching
from kitlib.analysis.machines import candidates
from kitlib.analysis.phrases import quoted
from kitlib.analysis.rule import Diagnosis
from kitlib.analysis.selection import reported, source_of, split_by
from kitlib.case import Case
from kitlib.case.reasons import Reason
from kitlib.reference.gpus import first_toolkit

_OLD_DRIVER = {
    "cudaErrorInsufficientDriver": "the runtime found an older driver than it needs, or none",
    "cudaErrorCallRequiresNewerDriver": "the driver does not have a call that the program made",
    "cudaErrorUnsupportedPtxVersion": "the PTX comes from a newer toolkit than the driver can compile",
    "cudaErrorCompatNotSupportedOnDevice": "a newer libcuda was put over an old driver, which this GPU forbids",
    "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER": "cuDNN needs a newer driver",
}
_PARTS_DIFFER = (
    "The driver's libraries are of another version than its kernel module.",
    "After an update of the driver, reboot. In a container, make sure that the host's libcuda is the one loaded, "
    "and not a copy in the image such as /usr/local/cuda/compat.",
)
# A reason or an error's name -> the summary and the advice. The most telling come first.
_DRIVER_FAULTS = {
    Reason.DRIVER_MISMATCH: _PARTS_DIFFER,
    "cudaErrorSystemDriverMismatch": _PARTS_DIFFER,
    "cudaErrorSystemNotReady": (
        "A service that the GPUs need is not running.",
        "On a machine with NVSwitch, start nvidia-fabricmanager; its version must be the driver's.",
    ),
    "cudaErrorStubLibrary": (
        "The program loaded the toolkit's stub of libcuda in place of the driver's.",
        "Take the toolkit's stubs folder out of LD_LIBRARY_PATH. It is for linking only.",
    ),
    Reason.NO_DRIVER: (
        "The driver is not installed, not loaded, or not visible to the program.",
        "Check that nvidia-smi works where the program runs. A container must be started with access to the GPUs "
        "(--gpus all), and after an update of Linux the driver's module may need rebuilding.",
    ),
    Reason.NO_VIDEO_LIBRARY: (
        "The driver's video library is not installed, or not visible to the program.",
        "Start a container with NVIDIA_DRIVER_CAPABILITIES=compute,utility,video. Outside one, install the driver's "
        "libraries for encoding and decoding, in the driver's version.",
    ),
    "cudaErrorNoDevice": (
        "CUDA finds no GPU.",
        "Check that nvidia-smi lists a GPU where the program runs, and that CUDA_VISIBLE_DEVICES does not hide it.",
    ),
}
_FAILED_STARTS = (
    "cudaErrorInsufficientDriver",
    "cudaErrorCompatNotSupportedOnDevice",
    "cudaErrorInitializationError",
    "cudaErrorUnknown",
)
_LIBRARY_ERRORS = (
    "CUDNN_STATUS_VERSION_MISMATCH",
    "CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH",
    "CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
    "CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART",
    "CURAND_STATUS_VERSION_MISMATCH",
    "CUFFT_MISSING_DEPENDENCY",
)


def driver_setup(case: Case) -> Iterator[Diagnosis]:
    """The driver is missing, or its parts do not work together."""
    signs = tuple(_DRIVER_FAULTS)
    for run in split_by(_unless_harmless(case, reported(case, errors=signs, reasons=signs)), "source_id"):
        sign = next(sign for sign in signs if run[["reason", "error_name"]].eq(sign).any(axis=None))
        telling = run[run[["reason", "error_name"]].eq(sign).any(axis=1)]
        summary, advice = _DRIVER_FAULTS[sign]
        findings = run
        if sign != "cudaErrorNoDevice":
            followers = matching(reported(case, errors=_FAILED_STARTS), source_id=first(run).source_id)
            findings = case.findings.loc[run.index.union(followers.index)]
        is_sure = sign != "cudaErrorNoDevice" and first(telling).severity == "error"
        yield Diagnosis("high" if is_sure else "medium", summary, quoted(telling), advice, {"findings": findings})


def library_mismatch(case: Case) -> Iterator[Diagnosis]:
    """A CUDA library is missing, or is of another version than the program was built for."""
    failures = reported(case, errors=_LIBRARY_ERRORS, reasons=(Reason.LIBRARY_VERSION, Reason.LIBRARY_MISSING))
    for run in split_by(_unless_harmless(case, failures), "source_id"):
        if run["reason"].isin([Reason.LIBRARY_MISSING]).all():
            summary = "A CUDA library of the version that the program needs cannot be loaded."
        else:
            summary = "A CUDA library is of another version than the program was built for."
        is_error = run["severity"].isin(["error"]).any()
        yield Diagnosis(
            "high" if is_error else "medium",
            summary,
            quoted(run) + ("" if is_error else " It is only a warning, and matters if the program should use a GPU."),
            "Install the version that the program was built for, in a fresh environment if need be. Check that "
            "LD_LIBRARY_PATH, or PATH on Windows, does not put another copy first.",
            {"findings": run},
        )


def _unless_harmless(case: Case, findings: pd.DataFrame) -> pd.DataFrame:
    """A program that only warned, or only found no GPU, and went on to fail in another way, could do without."""
    if findings.empty:
        return findings
    errors = matching(case.findings, severity="error")
    failed_otherwise = [
        *errors["source_id"][~errors.index.isin(findings.index)].unique(),
        *having(case.sources, "ending")["source_id"],
    ]
    is_fatal = findings["severity"].isin(["error"]) & ~findings["error_name"].isin(["cudaErrorNoDevice"])
    return findings[is_fatal | ~findings["source_id"].isin(failed_otherwise)]


def old_driver(case: Case) -> Iterator[Diagnosis]:
    """CUDA says that the driver is older than the program needs."""
    failures = reported(case, errors=tuple(_OLD_DRIVER))
    if len(failures):
        failure = first(failures)
        meaning = f"{failure.error_name}: {_OLD_DRIVER[failure.error_name]}."
        yield Diagnosis(
            "high",
            "The driver is older than the program's CUDA toolkit, or is missing.",
            # A program that made the check itself has its own words, and printed no error's name.
            quoted(failures) if failure.subject else meaning,
            'Update the driver, or use a build for a toolkit no newer than nvidia-smi\'s "CUDA Version". '
            "In a container, check that it was started with access to the GPUs.",
            {"findings": failures},
        )


def wrong_architecture(case: Case) -> Iterator[Diagnosis]:
    """The program has no code for the GPU's compute capability."""
    yield from _unknown_to_the_compiler(case)
    failures = reported(case, errors=("cudaErrorNoKernelImageForDevice", "cudaErrorInvalidDeviceFunction"))
    for run in split_by(failures, "source_id"):
        if _only_probes(run):
            continue
        failure = first(run)
        source = source_of(case, failure)
        gpus = candidates(case, failure.source_id, failure.device, "compute_capability")
        warned = matching(run, reason=Reason.GPU_NOT_IN_BUILD)
        needed = _architectures(warned["subject"].dropna()) or _architectures(gpus["compute_capability"])
        built = _architectures((source.architectures or "").split())
        is_ambiguous = run["error_name"].eq("cudaErrorInvalidDeviceFunction").fillna(False).all()
        if is_ambiguous and needed and set(needed) <= set(built):
            continue
        facts = [f"{failure.error_name}: no build of the kernel suits the GPU."]
        facts += [f"The GPU needs {_listed(needed)}."] if needed else []
        facts += [f"The build has {_listed(built)}."] if built else []
        yield Diagnosis(
            "medium" if is_ambiguous and not (built and len(gpus)) else "high",
            "The program was built for another architecture than this GPU's.",
            " ".join(facts),
            _how_to_get_a_build(source, needed, built, is_stock_pytorch=bool(len(warned))),
            {"findings": run, "devices": gpus[:1]},
        )


def _unknown_to_the_compiler(case: Case) -> Iterator[Diagnosis]:
    refusals = matching(case.findings, kind="other", reason=Reason.GPU_NOT_IN_BUILD)
    for run in split_by(refusals, "source_id"):
        yield Diagnosis(
            "high",
            "CUDA's compiler does not know the architecture that it was asked to build for.",
            quoted(run),
            "For a GPU that is newer than the toolkit, install a newer toolkit, or a build of the framework for one. "
            "If the build's flags name an architecture that is misspelt or that the toolkit has dropped, take it out.",
            {"findings": run},
        )


def _architectures(names: pd.Series | list[str]) -> list[int]:
    """Both "sm_86" and "8.6" are 86."""
    digits = {name.removeprefix("sm_").replace(".", "") for name in names}
    return sorted(int(number) for number in digits if number.isdecimal() and len(number) <= 4)


def _listed(architectures: list[int]) -> str:
    return ", ".join(f"sm_{number}" for number in architectures)


def _how_to_get_a_build(source: RowValues, needed: list[int], built: list[int], is_stock_pytorch: bool) -> str:
    toolkit = first_toolkit(needed[-1]) if needed else None
    for_toolkit = f", one for CUDA {toolkit} or later" if toolkit else ""
    if is_stock_pytorch and needed and built and needed[0] < built[0]:
        return f"Install an older build of PyTorch, one that still has sm_{needed[0]}, or build it from source."
    if is_stock_pytorch:
        return f"Install a newer build of PyTorch{for_toolkit}. Then rebuild any extensions against it."
    if source.framework in ("pytorch", "vllm", "triton"):
        return (
            f"On a new GPU, install a newer build of PyTorch{for_toolkit}; torch.cuda.get_arch_list() shows what "
            "this one has. If the kernel is an extension's, rebuild that with TORCH_CUDA_ARCH_LIST set to the GPU's."
        )
    target = _listed(needed) if len(needed) == 1 else "native"
    return f"Rebuild it with -arch={target}, or install a build that supports the GPU."


def _only_probes(failures: pd.DataFrame) -> bool:
    """A sanitizer also reports the errors that a library such as NCCL expects, as it asks which kernels it has."""
    calls = set(failures["api"].fillna("")) - {"cudaGetLastError"}
    return calls == {"cudaFuncGetAttributes"} and bool((failures["tool"] == "memcheck").all())
