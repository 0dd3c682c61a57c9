"""How a call to the runtime fails."""

from typing import Any

from cuda.bindings.runtime import cudaError_t as Error

from kitlib.case.reasons import Reason
from kitlib.running.findings.facts import Access

__all__ = ["CallError", "Error", "QuietCallError"]


class CallError(Exception):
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
        self.error = error
        self.why = why
        self.kind = kind
        self.reason = reason
        self.access = access
        self.columns = columns


class QuietCallError(CallError):
    """The call returns `error`, whose cause already has a finding."""

    def __init__(self, error: Error) -> None:
        super().__init__(error, "")
