"""`pytest --kitlib` runs a project's GPU tests on the CPU engine, and fails those that draw an error."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from kitlib.running.cuda.driver import Driver


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kitlib")
    group.addoption("--kitlib", action="store_true", help="run the tests' kernels on kitlib's checking CPU engine")
    group.addoption("--kitlib-device", metavar="CARD", help="with --kitlib: apply this card's memory and limits")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """From here on, since a conftest or a test module may compile kernels, or ask for a GPU, as it is imported."""
    if early_config.known_args_namespace.kitlib:
        checker = Checker(early_config.known_args_namespace.kitlib_device)
        early_config.pluginmanager.register(checker)
        early_config.add_cleanup(checker.exits.close)


class Checker:
    """Each test has a Driver of its own. What runs outside any test, such as a module's import, has one more."""

    def __init__(self, device: str | None) -> None:
        from kitlib.running import frontends, session
        from kitlib.running.cuda import current
        from kitlib.running.processes import child

        child.join()
        self.settings = session.Settings(device=device)
        self.outside = self._new_driver()
        self.exits = ExitStack()
        self.exits.enter_context(current.entered(self.outside, is_block=True))
        self.exits.enter_context(frontends.installed())
        self.driver = self.outside
        self.answered = 0
        """How many entries of the test's log an earlier phase has answered for."""

    def _new_driver(self) -> "Driver":
        from kitlib.running import session

        driver = session.new_driver(self.settings)
        driver.raises = True
        return driver

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        from kitlib.running.cuda import current

        self.driver = self._new_driver()
        self.answered = 0
        with current.entered(self.driver, is_block=True):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, object, object]:
        from kitlib.running.processes import parent

        with parent.watching(self.driver, self.settings):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
        """Setting up, the test and tearing down each answer for their own findings."""
        report = yield
        log = self.driver.log
        report.user_properties.append(("kitlib_launches", log.launch_count()))
        verdict = _verdict_on_errors(self.driver, self.answered)
        self.answered = len(log.entries)
        if verdict and report.failed:
            report.sections.append(("kitlib", verdict))
        elif verdict:
            report.outcome = "failed"
            report.longrepr = f"kitlib: {verdict}"
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if _verdict_on_errors(self.outside) and not session.exitstatus:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if verdict := _verdict_on_errors(self.outside):
            terminalreporter.section("kitlib: outside any test", red=True)
            terminalreporter.line(verdict)


def _verdict_on_errors(driver: "Driver", start: int = 0) -> str | None:
    """None if the log has no error from the entry `start` on."""
    from kitlib.running.findings.rows import case_of

    return repr(case_of(driver.log)) if driver.log.has_errors(start) else None
