"""What the statuses of CUDA's libraries mean. The libraries name their failures alike, so the name's end tells."""

from kitlib.reference.statuses import STATUSES

_LIBRARY_BY_NAME = {status.name: status.library for status in STATUSES}
# The ends of names, with spaces between those that mean the same -> the meaning. The first that fits counts.
_MEANINGS = {
    "NOT_INITIALIZED SETUP_FAILED INITIALIZATION_FAILED": (
        "{} could not start. Usually the GPU has no memory left for it, or an earlier CUDA error ended the context."
    ),
    "HOST_ALLOCATION_FAILED": "{} could not allocate memory on the host.",
    "ALLOC_FAILED ALLOCATION_FAILED INSUFFICIENT_RESOURCES NO_WORKSPACE": "{} could not get the memory that it needs.",
    "INVALID_VALUE BAD_PARAM InvalidArgument INVALID_TYPE INVALID_SIZE TYPE_ERROR OUT_OF_RANGE LENGTH_NOT_MULTIPLE "
    "UNALIGNED_DATA INCOMPLETE_PARAMETER_LIST INVALID_PLAN INVALID_DEVICE": (
        "{} refused an argument, such as a size, a stride, a pointer or a handle."
    ),
    "ARCH_MISMATCH DOUBLE_PRECISION_REQUIRED": "This build of {} needs a feature that the GPU lacks.",
    "VERSION_MISMATCH INCOMPATIBLE_CUDA_DRIVER INCOMPATIBLE_CUDART": (
        "{} found a part of itself, the CUDA runtime or the driver to be of a version that does not suit it."
    ),
    "LOADING_FAILED MISSING_DEPENDENCY PREREQUISITE_MISSING": "{} could not load a library that it needs.",
    "MAPPING_ERROR EXECUTION_FAILED EXEC_FAILED LAUNCH_FAILURE PREEXISTING_FAILURE _CUDA_DRIVER _CUBLAS _CUDART "
    "_CURAND UnhandledCudaError": (
        "A kernel or CUDA call of {} failed. Often it was given a bad pointer or size, or an earlier kernel faulted."
    ),
    "NOT_SUPPORTED NOT_IMPLEMENTED DEPRECATED": "{} has no way to do this with these types, sizes and layouts.",
    "INTERNAL_ERROR InternalError": (
        "{} failed in a way that it does not explain. A lack of memory and an earlier fault are the usual reasons."
    ),
    "ZERO_PIVOT": "{} met a zero on the diagonal, so the matrix is singular.",
    "SystemError": "A call of {} to the system failed, such as one for a socket or for shared memory.",
    "InvalidUsage": "{} was used wrongly, as when two ranks share one GPU or their calls do not match.",
    "RemoteError": "Another rank of {} has ended, or the network failed. Look for the rank that failed first.",
    "Timeout": "{} waited too long for another rank.",
}


def library_of(name: str) -> str | None:
    """The library whose status this is: "cuBLAS" for CUBLAS_STATUS_ALLOC_FAILED."""
    return _LIBRARY_BY_NAME.get(name)


def meaning_of(name: str) -> str:
    """A sentence or two on a status in `STATUSES`."""
    fitting = (meaning for endings, meaning in _MEANINGS.items() if name.endswith(tuple(endings.split())))
    return next(fitting, "A call to {} failed.").format(library_of(name))
