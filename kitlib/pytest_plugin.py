"""`pytest --kitlib` runs a project's GPU tests on the CPU engine, and fails those that draw an error or a warning."""

import argparse
import math
import re
import time
import zlib
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import pytest

from kitlib.errors import KitlibError
from kitlib.units import plural

if TYPE_CHECKING:
    from kitlib.case import Case
    from kitlib.running.cuda.context import Context

_MOST_LISTED = 10
"""Of each list in the summary, unless pytest is verbose."""
_LONGEST_NAME = 100
_AUTOTUNING = {
    "all": "every configuration was checked (--kitlib-autotune all)",
    "first": "only the first configuration that can launch was checked (--kitlib-autotune first)",
}


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kitlib").addoption
    add("--kitlib", action="store_true", help="run the tests' kernels on kitlib's checking CPU engine")
    add("--kitlib-device", metavar="GPU", help="with --kitlib: apply this GPU's memory and limits")
    add("--kitlib-strict", action="store_true", help="with --kitlib: fail on notes too")
    add("--kitlib-suppress", metavar="FILE.toml", help="with --kitlib: findings that are accepted")
    add("--kitlib-sample", type=int, metavar="N", help="with --kitlib: run only N blocks of each launch")
    add("--kitlib-workers", type=int, metavar="N", help="with --kitlib: run a launch on only N cores")
    add("--kitlib-autotune", choices=_AUTOTUNING, default="all", help="with --kitlib: Triton's configurations to check")
    add("--kitlib-timeout", type=float, metavar="SECONDS", help="with --kitlib: stop a test's kernels after so long")
    add("--kitlib-save", metavar="FOLDER", help="with --kitlib: keep a recorded case of each failure there")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """From here on, since a conftest or a test module may compile kernels, or ask for a GPU, as it is imported."""
    options = early_config.known_args_namespace
    if options.kitlib:
        summary = Summary(options)
        try:
            checker = Checker(options, summary)
        except KitlibError as error:
            raise pytest.UsageError(str(error)) from None
        early_config.pluginmanager.register(summary)
        early_config.pluginmanager.register(checker)
        early_config.add_cleanup(checker.exits.close)


class Account(TypedDict):
    """What was checked in a test, or outside any. It is plain data, since xdist's workers send it on."""

    launches: dict[str, int]
    """By kernel."""
    suppressed: dict[str, int]
    """How many findings, by their reason to be accepted."""
    is_out_of_time: bool
    verdict: str | None
    """Of what ran outside any test, if that has faults."""


class Checker:
    """Each test has a Context of its own. What runs outside any test, such as a module's import, has one more."""

    def __init__(self, options: argparse.Namespace, summary: "Summary") -> None:
        from kitlib.running import frontends, session
        from kitlib.running.cuda import current
        from kitlib.running.findings.policies import policy_of
        from kitlib.running.processes import child

        child.join()
        self.settings = session.Settings(
            device=options.kitlib_device,
            policy=policy_of(options.kitlib_suppress, options.kitlib_strict),
            sample=options.kitlib_sample,
            workers=options.kitlib_workers,
            tries_all_configurations=options.kitlib_autotune == "all",
        )
        self.seconds = math.inf if options.kitlib_timeout is None else options.kitlib_timeout
        if not self.seconds > 0:
            raise KitlibError(f"--kitlib-timeout is a test's time in seconds, such as 60, not {self.seconds:g}")
        self.deadline = math.inf
        self.folder = options.kitlib_save and Path(options.kitlib_save).absolute()
        self.summary = summary
        self.outside = self._new_context()
        self.exits = ExitStack()
        self.exits.enter_context(current.entered(self.outside, is_block=True))
        self.exits.enter_context(frontends.installed())
        self.context = self.outside
        self.answered = 0
        """How many entries of the test's log an earlier phase has answered for."""

    def _new_context(self) -> "Context":
        from kitlib.running import session

        context = session.new_context(self.settings, between_slices=self._check_time)
        context.raises = True
        return context

    def _check_time(self) -> None:
        """Only launches are stopped, since an exception anywhere else could spoil the process for later tests."""
        from kitlib.case.reasons import Reason
        from kitlib.running.findings.facts import Finding

        if time.monotonic() > self.deadline:
            message = f"The test was stopped at the time limit of {self.seconds:g} s"
            self.context.report(Finding("tool_error", message, tool="app", reason=Reason.TIME_LIMIT))
            raise _OutOfTimeError(message)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        from kitlib.running.cuda import current

        self.context = self._new_context()
        self.answered = 0
        with current.entered(self.context, is_block=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        from kitlib.running.processes import parent

        self.deadline = time.monotonic() + self.seconds
        try:
            with parent.watching(self.context, self.settings):
                return (yield)
        finally:
            self.deadline = math.inf

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        """Setting up, the test and tearing down each answer for their own findings."""
        report = yield
        log = self.context.log
        report.user_properties.append(("kitlib_launches", log.launch_count()))
        verdict = _verdict_on_faults(self.context, self.answered)
        self.answered = len(log.entries)
        if verdict and report.failed and not (call.excinfo and call.excinfo.errisinstance(_OutOfTimeError)):
            report.sections.append(("kitlib", verdict))
        elif verdict:
            report.outcome = "failed"
            report.longrepr = f"kitlib: {verdict}"
            vars(report).pop("wasxfail", None)  # or pytest would not count it
        elif report.when == "call" and self.settings.sample and _is_inconclusive(self.context, call):
            report.outcome = "skipped"
            report.longrepr = (*report.location[:2], "kitlib found nothing in a sample of the blocks")
        if report.failed and self.folder and log.entries:
            report.sections.append(("kitlib's case", self._save(self.context, report.nodeid)))
        if report.when == "teardown":
            report.kitlib = _account_of(self.context)
        return report

    def _save(self, context: "Context", name: str) -> str:
        """Says where, or why not."""
        from kitlib.running.replay.recorder import handed_over
        from kitlib.sharing.saving import save

        words = re.sub(r"[^\w.]+", "-", name, flags=re.ASCII)[-_LONGEST_NAME:].strip("-.")
        # The checksum parts the tests whose names differ only in what a file's name cannot hold.
        path = self.folder / f"{words}-{zlib.crc32(ascii(name).encode()):08x}.kitcase"
        case = _case_of(context)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            save(replace(case, recordings={**handed_over(case, is_for_file=True), **case.recordings}), path)
        except (OSError, KitlibError) as error:
            return f"It could not be saved: {error}"
        return f"Saved. Open it with kitlib.debug(kitlib.load({str(path)!r}))"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        account = _account_of(self.outside)
        account["verdict"] = verdict = _verdict_on_faults(self.outside)
        if verdict and self.folder:
            account["verdict"] = f"{verdict}\n{self._save(self.outside, 'outside any test')}"
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["kitlib"] = account
        else:
            self.summary.add(account)
            if self.summary.fails and not session.exitstatus and not session.config.option.collectonly:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED


class _OutOfTimeError(TimeoutError):
    """The engine takes a TimeoutError for a stop from outside, and keeps what it has found."""


class Summary:
    """It reads only reports, so that under xdist it covers all the workers."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._autotuning = _AUTOTUNING[options.kitlib_autotune]
        self._launches: Counter[str] = Counter()
        self._suppressed: Counter[str] = Counter()
        self._ran: set[str] = set()
        self._idle: list[str] = []
        self._out_of_time: list[str] = []
        self._verdicts: dict[str, None] = {}
        """Each worker imports every module, and so finds the same."""

    def add(self, account: Account) -> None:
        self._launches.update(account["launches"])
        self._suppressed.update(account["suppressed"])
        if account["verdict"]:
            self._verdicts[account["verdict"]] = None

    @property
    def fails(self) -> bool:
        """Though each test may have passed."""
        return bool(self._verdicts) or not self._launches

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and not report.skipped:
            self._ran.add(report.nodeid)
        if account := getattr(report, "kitlib", None):
            self.add(account)
            if account["is_out_of_time"]:
                self._out_of_time.append(report.nodeid)
            elif report.nodeid in self._ran and not account["launches"]:
                self._idle.append(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """xdist's. A worker that has crashed leaves nothing."""
        if account := getattr(node, "workeroutput", {}).get("kitlib"):
            self.add(account)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for verdict in self._verdicts:
            terminalreporter.section("kitlib: outside any test", red=True)
            terminalreporter.line(verdict)
        if terminalreporter.config.option.collectonly:
            return
        terminalreporter.section("kitlib")
        for line in self._lines(None if terminalreporter.verbosity > 0 else _MOST_LISTED):
            terminalreporter.line(line)

    def _lines(self, most: int | None) -> Iterator[str]:
        launches, suppressed = self._launches, self._suppressed
        if not launches:
            yield "Not checked: no kernel was launched."
        lists = {
            f"Checked {plural(launches.total(), 'launch')} of {plural(len(launches), 'kernel')}": _counted(launches),
            f"{plural(len(self._idle), 'test')} launched nothing": sorted(self._idle),
            f"{plural(len(self._out_of_time), 'test')} ran out of time, so not checked": sorted(self._out_of_time),
            f"Suppressed {plural(suppressed.total(), 'finding')}": _counted(suppressed),
        }
        for heading, items in lists.items():
            if items:
                yield f"{heading}:"
                yield from (f"  {item}" for item in items[:most])
            if most and len(items) > most:
                yield f"  and {len(items) - most:,} more, which -v lists"
        if launches:
            yield f"Autotuning: {self._autotuning}"


def _counted(counts: Counter[str]) -> list[str]:
    return [f"{count:,} × {name}" for name, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))]


def _case_of(context: "Context") -> "Case":
    from kitlib.running.findings.rows import case_of

    return case_of(context.log)


def _account_of(context: "Context") -> Account:
    from kitlib.case.reasons import Reason
    from kitlib.reference.short_names import short_name

    if not context.log.entries:
        return Account(launches={}, suppressed={}, is_out_of_time=False, verdict=None)
    case = _case_of(context)
    return Account(
        launches=dict(Counter(map(short_name, case.launches["kernel"].dropna()))),
        suppressed=dict(Counter(case.findings["suppressed"].dropna())),
        is_out_of_time=bool(case.findings["reason"].isin([Reason.TIME_LIMIT]).any()),
        verdict=None,
    )


def _verdict_on_faults(context: "Context", start: int = 0) -> str | None:
    """None if the log has only notes and samples from the entry `start` on."""
    from kitlib.case.reasons import Reason
    from kitlib.views import hints, verdict

    if not context.log.has_faults(start):
        return None
    case = _case_of(context)
    faults = case.findings[case.findings["severity"] != "info"]
    return None if faults["reason"].isin([Reason.SAMPLED]).all() else verdict.as_text(case, hints.in_a_shell())


def _is_inconclusive(context: "Context", call: Any) -> bool:
    """A sampled test is not clean, and its assertions say nothing of results that were never computed."""
    from kitlib.case.reasons import Reason

    if call.excinfo and not call.excinfo.errisinstance(AssertionError):
        return False
    return bool(_case_of(context).findings["reason"].isin([Reason.SAMPLED]).any())
