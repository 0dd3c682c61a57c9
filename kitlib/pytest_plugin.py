"""`pytest --kitlib` runs a project's GPU tests on the CPU engine, and fails those that draw an error or a warning."""

import argparse
from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

from kitlib.errors import KitlibError

if TYPE_CHECKING:
    from kitlib.running.cuda.context import Context


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kitlib")
    group.addoption("--kitlib", action="store_true", help="run the tests' kernels on kitlib's checking CPU engine")
    group.addoption("--kitlib-device", metavar="CARD", help="with --kitlib: apply this GPU's memory and limits")
    group.addoption("--kitlib-strict", action="store_true", help="with --kitlib: fail on notes too")
    group.addoption("--kitlib-suppress", metavar="FILE.toml", help="with --kitlib: findings that are accepted")
    group.addoption("--kitlib-sample", type=int, metavar="N", help="with --kitlib: run only N blocks of each launch")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """From here on, since a conftest or a test module may compile kernels, or ask for a GPU, as it is imported."""
    if early_config.known_args_namespace.kitlib:
        checker = Checker(early_config.known_args_namespace)
        early_config.pluginmanager.register(checker)
        early_config.add_cleanup(checker.exits.close)


class Checker:
    """Each test has a Context of its own. What runs outside any test, such as a module's import, has one more."""

    def __init__(self, options: argparse.Namespace) -> None:
        from kitlib.running import frontends, session
        from kitlib.running.cuda import current
        from kitlib.running.findings.policies import policy_of
        from kitlib.running.processes import child

        child.join()
        try:
            policy = policy_of(options.kitlib_suppress, options.kitlib_strict)
        except KitlibError as error:
            raise pytest.UsageError(str(error)) from None
        self.settings = session.Settings(device=options.kitlib_device, policy=policy, sample=options.kitlib_sample)
        self.outside = self._new_context()
        self.exits = ExitStack()
        self.exits.enter_context(current.entered(self.outside, is_block=True))
        self.exits.enter_context(frontends.installed())
        self.context = self.outside
        self.answered = 0
        """How many entries of the test's log an earlier phase has answered for."""

    def _new_context(self) -> "Context":
        from kitlib.running import session

        context = session.new_context(self.settings)
        context.raises = True
        return context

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

        with parent.watching(self.context, self.settings):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, Any]:
        """Setting up, the test and tearing down each answer for their own findings."""
        report = yield
        log = self.context.log
        report.user_properties.append(("kitlib_launches", log.launch_count()))
        verdict = _verdict_on_faults(self.context, self.answered)
        self.answered = len(log.entries)
        if verdict and report.failed:
            report.sections.append(("kitlib", verdict))
        elif verdict:
            report.outcome = "failed"
            report.longrepr = f"kitlib: {verdict}"
        elif report.when == "call" and self.settings.sample and _is_inconclusive(self.context, call):
            report.outcome = "skipped"
            report.longrepr = (*report.location[:2], "kitlib found nothing in a sample of the blocks")
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if _verdict_on_faults(self.outside) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if verdict := _verdict_on_faults(self.outside):
            terminalreporter.section("kitlib: outside any test", red=True)
            terminalreporter.line(verdict)


def _verdict_on_faults(context: "Context", start: int = 0) -> str | None:
    """None if the log has only notes and samples from the entry `start` on."""
    from kitlib.case.reasons import Reason
    from kitlib.running.findings.rows import case_of

    if not context.log.has_faults(start):
        return None
    case = case_of(context.log)
    faults = case.findings[case.findings["severity"] != "info"]
    return None if faults["reason"].isin([Reason.SAMPLED]).all() else repr(case)


def _is_inconclusive(context: "Context", call: Any) -> bool:
    """A sampled test is not clean, and its assertions say nothing of results that were never computed."""
    from kitlib.case.reasons import Reason
    from kitlib.running.findings.rows import case_of

    if call.excinfo and not call.excinfo.errisinstance(AssertionError):
        return False
    return bool(case_of(context.log).findings["reason"].isin([Reason.SAMPLED]).any())
