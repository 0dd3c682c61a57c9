"""How a call fails."""

from enum import IntEnum
from typing import Any

from kitlib.case.reasons import Reason
from kitlib.errors import KitlibError
from kitlib.reference import error_codes
from kitlib.running.findings.facts import Access


class Error(IntEnum):
    """By the runtime's names. The driver API has the same numbers, for those that it has."""

    cudaSuccess = 0
    cudaErrorInvalidValue = 1
    cudaErrorMemoryAllocation = 2
    cudaErrorInitializationError = 3
    cudaErrorInvalidConfiguration = 9
    cudaErrorInvalidPitchValue = 12
    cudaErrorInvalidSymbol = 13
    cudaErrorInvalidChannelDescriptor = 20
    cudaErrorInvalidMemcpyDirection = 21
    cudaErrorInvalidFilterSetting = 26
    cudaErrorInvalidNormSetting = 27
    cudaErrorDevicesUnavailable = 46
    cudaErrorMissingConfiguration = 52
    cudaErrorInvalidDevice = 101
    cudaErrorInvalidKernelImage = 200
    cudaErrorDeviceUninitialized = 201
    cudaErrorMapBufferObjectFailed = 205
    cudaErrorNoKernelImageForDevice = 209
    cudaErrorUnsupportedLimit = 215
    cudaErrorPeerAccessUnsupported = 217
    cudaErrorInvalidPtx = 218
    cudaErrorFileNotFound = 301
    cudaErrorInvalidResourceHandle = 400
    cudaErrorIllegalState = 401
    cudaErrorSymbolNotFound = 500
    cudaErrorNotReady = 600
    cudaErrorIllegalAddress = 700
    cudaErrorLaunchOutOfResources = 701
    cudaErrorLaunchTimeout = 702
    cudaErrorContextIsDestroyed = 709
    cudaErrorAssert = 710
    cudaErrorHostMemoryAlreadyRegistered = 712
    cudaErrorHostMemoryNotRegistered = 713
    cudaErrorLaunchFailure = 719
    cudaErrorCooperativeLaunchTooLarge = 720
    cudaErrorNotPermitted = 800
    cudaErrorNotSupported = 801
    cudaErrorStreamCaptureUnsupported = 900
    cudaErrorStreamCaptureInvalidated = 901
    cudaErrorStreamCaptureMerge = 902
    cudaErrorStreamCaptureUnmatched = 903
    cudaErrorStreamCaptureUnjoined = 904
    cudaErrorStreamCaptureIsolation = 905
    cudaErrorStreamCaptureImplicit = 906
    cudaErrorCapturedEvent = 907
    cudaErrorStreamCaptureWrongThread = 908
    cudaErrorGraphExecUpdateFailure = 910
    cudaErrorInvalidClusterSize = 912

    def as_returned_by(self, call: str) -> tuple[int, str]:
        """Its number and name in the API of that call. The driver calls what it has no name for an invalid value."""
        if is_blas_call(call):
            return _BLAS_STATUSES.get(self, (13, "CUBLAS_STATUS_EXECUTION_FAILED"))
        if not is_driver_call(call):
            return int(self), self.name
        name = error_codes.name_for_code(self, "driver")
        return (int(self), name) if name else Error.cudaErrorInvalidValue.as_returned_by(call)

    def columns(self, call: str) -> dict[str, Any]:
        """For `case.findings`."""
        code, name = self.as_returned_by(call)
        return {"error_code": code, "error_name": name, "api": call}


_BLAS_STATUSES = {
    Error.cudaErrorInvalidResourceHandle: (1, "CUBLAS_STATUS_NOT_INITIALIZED"),
    Error.cudaErrorInvalidValue: (7, "CUBLAS_STATUS_INVALID_VALUE"),
    Error.cudaErrorMapBufferObjectFailed: (11, "CUBLAS_STATUS_MAPPING_ERROR"),
    Error.cudaErrorStreamCaptureUnsupported: (14, "CUBLAS_STATUS_INTERNAL_ERROR"),
    Error.cudaErrorNotSupported: (15, "CUBLAS_STATUS_NOT_SUPPORTED"),
}


def is_blas_call(call: str) -> bool:
    return call.startswith("cublas")


def is_runtime_call(call: str) -> bool:
    return call.startswith("cuda")


def is_driver_call(call: str) -> bool:
    return call[2:3].isupper()


class CallError(KitlibError):
    """The call returns `error`, and becomes a finding. `why` ends the sentence "cudaFree fails with ...: "."""

    def __init__(
        self,
        error: Error,
        why: str,
        *,
        kind: str = "api_error",
        reason: Reason | None = None,
        access: Access | None = None,
        **columns: Any,
    ) -> None:
        super().__init__(why)
        self.error = error
        self.why = why
        self.kind = kind
        self.reason = reason
        self.access = access
        self.columns = columns


class QuietCallError(CallError):
    """The call returns `error`, whose cause already has a finding or needs none."""

    def __init__(self, error: Error) -> None:
        super().__init__(error, error.name)


def invalid_value(why: str, **details: Any) -> CallError:
    return CallError(Error.cudaErrorInvalidValue, why, **details)


def check_flags(flags: int, known: int) -> None:
    if flags & ~known:
        raise invalid_value(f"{flags & ~known:#x} is not among its flags")
