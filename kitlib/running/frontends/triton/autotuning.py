"""Triton's autotuner. Any configuration may win on a GPU, so each is run as if it had, from the same memory."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from kitlib.case.reasons import Reason
from kitlib.running.cuda.current import current_context
from kitlib.running.cuda.run_log import Launched, Log
from kitlib.running.findings.facts import Finding
from kitlib.running.frontends.triton import triton_launcher
from kitlib.running.frontends.triton.outputs import Difference, Outputs, TensorMemory
from kitlib.running.places import Trace

_run = Autotuner.run
_bench = Autotuner._bench


@dataclass
class _Key:
    """What is known of one value of an autotuner's key."""

    candidates: list[Any] = field(default_factory=list)
    """The configurations that could have won."""
    shapes: set[Hashable] = field(default_factory=set)


@dataclass
class _History:
    """Each run tunes anew, so that its verdict covers every configuration."""

    cache: dict[Any, Any] = field(default_factory=dict)
    """Triton's own."""
    keys: dict[Hashable, _Key] = field(default_factory=dict)


_histories: WeakKeyDictionary[Log, dict[Autotuner, _History]] = WeakKeyDictionary()
_current_call: ContextVar["_Call | None"] = ContextVar("current_call", default=None)


def history_of(tuner: Autotuner) -> _History:
    return _histories.setdefault(current_context().log, {}).setdefault(tuner, _History())


def run(tuner: Autotuner, *args: Any, **kwargs: Any) -> Any:
    """`Autotuner.run`. Under an old key it would not tune again, though any candidate may be the one that it keeps."""
    if len(tuner.configs) < 2:
        return _run(tuner, *args, **kwargs)
    call = _Call(tuner, args, kwargs)
    if (shapes := _shapes_in(list(call.named.values()))) not in call.key.shapes and call.tries_all:
        call.key.shapes.add(shapes)
        for config in filter(call.fits, call.key.candidates):
            call.try_out(config, is_tuning=False)
    before = _current_call.set(call)
    try:
        return _run(tuner, *args, **kwargs)
    finally:
        _current_call.reset(before)


def bench(tuner: Autotuner, *args: Any, config: Any, **kwargs: Any) -> list[float]:
    """`Autotuner._bench`. The configurations that can launch tie, so the first of them wins."""
    call = _current_call.get()
    if call is None or call.tuner is not tuner:  # a subclass has its own `run`
        call = _Call(tuner, args, kwargs)
    if conflicts := kwargs.keys() & config.kwargs.keys():
        raise ValueError(f"Conflicting meta-parameters: {', '.join(conflicts)}")
    if (call.has_winner and not call.tries_all) or not call.fits(config):
        return [math.inf] * 3
    call.has_winner = True
    call.key.candidates.append(config)
    if call.tries_all:
        call.try_out(config, is_tuning=True)
    return [1.0] * 3


def time_once(call: Any, quantiles: Sequence[float], **options: Any) -> list[float]:
    """The autotuner's timer."""
    call()
    return [1.0] * len(quantiles)


class _Call:
    """One call of an autotuned kernel."""

    def __init__(self, tuner: Autotuner, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tuner = tuner
        self.args = args
        self.kwargs = kwargs
        self.context = current_context()
        given = dict(zip(tuner.arg_names, args, strict=False)) | kwargs
        self.named = {name: value for name, value in given.items() if name in tuner.arg_names}
        dtypes = [str(value.dtype) for value in self.named.values() if hasattr(value, "dtype")]
        self.key = history_of(tuner).keys.setdefault((*map(self.named.get, tuner.keys), *dtypes), _Key())
        # A launch that is captured would stay in the graph.
        self.tries_all = self.context.tries_all_configurations and not self.context.captures
        self.has_winner = False
        self._first: tuple[Any, Outputs] | None = None

    @cached_property
    def _memory(self) -> TensorMemory:
        return TensorMemory(self.context, dict(_tensors_in(self.named)))

    def fits(self, config: Any) -> bool:
        """Whether it compiles, and the GPU has room for it. These are the errors that Triton passes over."""
        try:
            compiled = self.tuner.fn.run(*self.args, **self.kwargs | config.all_kwargs() | {"warmup": True})
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            return False
        return not triton_launcher.shortage_of(compiled)

    def try_out(self, config: Any, is_tuning: bool) -> None:
        """Holds its outputs against those of the first configuration that had no fault."""
        if not (outputs := self._outputs(config, is_tuning)):
            return
        if self._first:
            if difference := self._memory.difference(self._first[1], outputs):
                self._report(_disagreement(difference, self._first[0], config), difference, outputs)
            return
        self._first = config, outputs
        if is_tuning and outputs.may_depend_on_themselves:
            tuned = self._outputs(config, is_tuning, is_timed_first=True)
            if tuned and (difference := self._memory.difference(outputs, tuned, is_exact=True)):
                self._report(_accumulation(difference), difference, tuned)

    def _outputs(self, config: Any, is_tuning: bool, is_timed_first: bool = False) -> Outputs | None:
        """Of the launch that Triton makes once it has chosen. None if they cannot be trusted."""
        log = self.context.log
        with self._memory.restoring():
            start = len(log.entries)
            if is_timed_first:
                _bench(self.tuner, *self.args, config=config, **self.kwargs)
            everything = self.named | self.kwargs | config.all_kwargs()
            if is_tuning:
                self.tuner.pre_hook(everything, reset_only=True)
            if config.pre_hook:
                config.pre_hook(everything)
            self.tuner.fn.run(*self.args, **self.kwargs, **config.all_kwargs())
            launches = [entry for entry in log.entries[start:] if isinstance(entry, Launched)]
            # After a fault, outputs differ for a reason that is known already.
            if not launches or any(map(_has_fault, launches)):
                return None
            return self._memory.outputs(launches[-1])

    def _report(self, words: tuple[Reason, str], difference: Difference, outputs: Outputs) -> None:
        reason, message = words
        launch = outputs.launch
        details: dict[str, Any] = {"tool": "app", "severity": "warning", "occurrences": difference.elements}
        columns = {"subject": difference.name}
        finding = Finding(
            "other", message, trace=Trace.on_host(launch.stack), reason=reason, columns=columns, **details
        )
        if self.context.log.is_news((reason, self.tuner, difference.name)):
            self.context.report(finding, launch)


def _has_fault(launched: Launched) -> bool:
    return any(fact.severity != "info" for fact in launched.result.findings)


def _disagreement(difference: Difference, one: Any, other: Any) -> tuple[Reason, str]:
    values = f"{difference.one} with {_spelled(one, other)}, and {difference.other} with {_spelled(other, one)}"
    return Reason.CONFIGURATIONS_DISAGREE, f"{difference.element} is {values}"


def _accumulation(difference: Difference) -> tuple[Reason, str]:
    values = f"{difference.one} after one launch, but {difference.other} if the autotuner has timed one before it"
    return Reason.TUNING_ACCUMULATES, f"{difference.element} is {values}"


def _spelled(config: Any, other: Any) -> str:
    """What it has that the other has not."""
    theirs = other.all_kwargs()
    own = [f"{name}={value}" for name, value in config.all_kwargs().items() if theirs.get(name) != value]
    return ", ".join(own) or "one configuration"


def _tensors_in(named: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in named.items():
        if isinstance(value, tuple):
            yield from _tensors_in({f"{name}[{number}]": part for number, part in enumerate(value)})
        # A descriptor, or what `triton.reinterpret` gives, wraps a tensor.
        elif hasattr(tensor := getattr(value, "base", value), "untyped_storage"):
            yield name, tensor


def _shapes_in(value: Any) -> Hashable:
    """Integers count, since they give sizes too."""
    if isinstance(value, list | tuple):
        return tuple(map(_shapes_in, value))
    if hasattr(tensor := getattr(value, "base", value), "stride"):
        return tuple(tensor.shape), tensor.stride()
    return value if isinstance(value, int) else None
