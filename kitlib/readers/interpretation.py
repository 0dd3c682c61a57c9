"""What a finding's message says, as a reason code and numbers, so that no rule has to read a message."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from kitlib.case.reasons import Reason
from kitlib.readers.values import Fields, integer, size

UNKNOWN_ASSERTION = "Assertion failed"
"""The message of one whose condition was cut off."""

PINNED = re.compile(
    r"(?i)(?:pinned|page-locked) (?:host )?(?:memory|buffer)|bytes on host\b|\b(?:gpu|cuda)_host_(?:bfc|malloc)"
    r"|\bcu\w{0,6}(?:Host(?:Alloc|Register)|AllocHost|MallocHost)"
)
"""Marks a request as one for the host's pinned memory."""

_LONGEST_MESSAGE = 20_000
_LONGEST_SUBJECT = 300

# The kind of a finding -> what its message may say, the first that matches winning.
_REASONS: dict[str, dict[Reason, str]] = {
    "invalid_access": {Reason.FREED: r"Use-after-free|after it is free"},
    "hardware_exception": {Reason.MISALIGNED: r"misaligned address"},
    "barrier": {Reason.SPLIT_BARRIER: r"Divergent thread"},
    "race": {Reason.ASYNC_COPY: r"memcpy_async"},
    "xid": {
        Reason.OTHER_ENGINE: r"MMU Fault: ENGINE (?:CE|HOST|NV|PCE|DISP)",
        Reason.MISALIGNED: r"misaligned address",
    },
    "other": {Reason.FALLEN_OFF_BUS: r"NVRM: .{0,200}fallen off the bus"},
    "api_error": {Reason.GPU_NOT_IN_BUILD: r"capability sm_\d+ is not compatible"},
    "out_of_memory": {Reason.PINNED_MEMORY: PINNED.pattern, Reason.SIZE_AT_LEAST: r"allocate more than"},
    "tool_error": {
        Reason.RECORDING_LIMIT: r"overflow|maximum number|dropped|skipped|not printed",
        Reason.ENDED_EARLY: r"terminate successfully|returned an error",
        Reason.NEVER_ATTACHED: r"instrumented|attachable",
    },
}
_TOLD_APART_BY_WORDS = ("tool_error", "other", "hardware_exception")

_CONDITION = re.compile(r"`(.{1,300})[`']")
_LABEL_CHECK = re.compile(r"< *\w{0,30}classes|\blabels? (is |are )?out of")
_INDEX_CHECK = re.compile(
    r"(ind(ex|ices)|idx|(\b|_)ids?\b|label|target|class|token|offset|position|slot|page|row|column)[\w ]{0,40}"
    r" (out of|not in) (range|bounds)|out.of.bounds|\bOOB\b|IndexError"
    r"|(\b([ijkt]|id|ind|pos|row|col)|_id|idx|index|indices|label|target|token|offset)[\w.]{0,30} *< *[a-z_(\d]"
    r"|< *[\w.]{0,30}(classes|vocab|size|numel|length)",
    re.IGNORECASE,
)
_PYTORCHS_CHECKS = {
    Reason.LABEL_CHECK: r"\bnll_loss(?:2d)?_(?:for|back)ward_",
    Reason.INDEX_CHECK: r"\b(?:index(?:Select|Func)(?:Small|Large)Index|index_elementwise_kernel"
    r"|_scatter_gather_elementwise_kernel|vectorized_gather_kernel)\b",
}
"""The kernels that assert nothing else."""
_OVERFLOW_CHECK = re.compile(r"^int32 overflow detected for operation")
_VALUE_CHECK = re.compile(r"(?<![a-z])(?:nans?|infs?|is_?(?:nan|inf|finite))(?![a-z])", re.IGNORECASE)
_PROBABILITY_CHECK = re.compile(r"_val >= zero && \w{1,30} <= one|input >= 0\. && input <= 1\.|sum of probabilities")

_PYTORCH_SIZE = r"(\d{1,12}(?:\.\d{1,6})? [KMGT]iB)"
_FIGURES = {
    "out_of_memory": {
        "process_bytes": rf"this process has {_PYTORCH_SIZE}",
        "private_pool_bytes": rf"{_PYTORCH_SIZE} allocated in private pools",
        "limit_bytes": rf"{_PYTORCH_SIZE} allowed|limit set to: +([\d,]{{1,26}})",
    },
    "api_error": {"limit_bytes": r"shared memory, .{0,40}Hardware limit: ?(\d{1,12})|(0x[0-9a-f]{1,12}) max"},
}
_ERROR_SUBJECT = re.compile(r"capability (sm_\d+) is not|(out of resource: .{1,200}Hardware limit: ?\d+)")


def complete(finding: Fields) -> None:
    """Add what a finding's message says to its row. What a reader has set already stays."""
    for column, value in of_message(finding["kind"], finding.get("message") or "").items():
        if finding.get(column) is None:
            finding[column] = value
    if finding["kind"] == "device_assert" and not (finding.get("subject") or finding.get("reason")):
        finding.update(first_reason(_PYTORCHS_CHECKS, (finding.get("kernel") or "")[:_LONGEST_SUBJECT]))


@lru_cache(maxsize=4096)
def of_message(kind: str, message: str) -> Mapping[str, Any]:
    """The columns of `findings` that the message of a finding of this kind fills."""
    message = message[:_LONGEST_MESSAGE]
    if kind == "device_assert":
        return {} if message == UNKNOWN_ASSERTION else of_condition(_group(_CONDITION.search(message)) or message)
    fields = first_reason(_REASONS.get(kind, {}), message)
    for column, pattern in _FIGURES.get(kind, {}).items():
        if figure := _group(re.search(pattern, message)):
            fields[column] = integer(figure) if figure.startswith("0x") else size(figure)
    if kind in _TOLD_APART_BY_WORDS:
        fields["subject"] = re.sub(r"0x[0-9a-f]+|\d+", "N", message)[:_LONGEST_SUBJECT]
    elif kind == "api_error" and (subject := _group(_ERROR_SUBJECT.search(message))):
        fields["subject"] = subject
    return fields


def first_reason(patterns: Mapping[Reason, str], message: str) -> Fields:
    """The `reason` column, if the message matches one of the patterns."""
    for reason, pattern in patterns.items():
        if re.search(pattern, message, re.IGNORECASE):
            return {"reason": reason.value}
    return {}


def of_condition(condition: str) -> Fields:
    """The `subject` and `reason` of a failed assertion, from its condition or its author's message."""
    condition = condition[:_LONGEST_SUBJECT]
    # In `weight[index] < 1` it is the weight that is checked, not the index.
    checked = re.sub(r"\[[^\]]*\]", "", condition)
    is_index = _INDEX_CHECK.search(checked)
    is_value = _VALUE_CHECK.search(checked)
    fields: Fields = {"subject": condition or None}
    if _OVERFLOW_CHECK.search(checked):
        fields["reason"] = Reason.OVERFLOW_CHECK.value
    elif _PROBABILITY_CHECK.search(checked):
        fields["reason"] = Reason.PROBABILITY_CHECK.value
    elif is_value and not is_index:
        fields["reason"] = Reason.VALUE_CHECK.value
    elif is_index and not is_value:
        fields["reason"] = (Reason.LABEL_CHECK if _LABEL_CHECK.search(checked) else Reason.INDEX_CHECK).value
    return fields


def _group(found: re.Match[str] | None) -> str | None:
    """The text of whichever alternative matched."""
    return found[found.lastindex or 0] if found else None
