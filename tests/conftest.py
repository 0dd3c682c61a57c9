import functools
import gc
import os
import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

import kitlib

pytest_plugins = ["pytester"]
# As on macOS, where kitlib runs no kernels.
collect_ignore = [] if find_spec("numba_cuda") else ["debugger", "engine", "gpu", "programs", "running"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
# Hypothesis also draws constants from the modules imported so far, so its draws would depend on the order of the tests.
providers._get_local_constants = providers.Constants

# With Numba, PyTorch and pandas loaded, collecting as often as Python does by default takes an eighth of the time.
gc.set_threshold(50_000)

HOME = Path.home()


@pytest.fixture
def pytester(pytester, monkeypatch):
    """It moves the home folder, and with empty caches each inner run would compile the engine again."""
    monkeypatch.setenv("XDG_CACHE_HOME", os.environ.get("XDG_CACHE_HOME", str(HOME / ".cache")))
    monkeypatch.setenv("TRITON_HOME", os.environ.get("TRITON_HOME", str(HOME)))
    return pytester


@pytest.fixture
def ctrl_c_after():
    """Takes seconds. It uses the alarm signal, since a test run in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield functools.partial(signal.setitimer, signal.ITIMER_REAL)
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@functools.cache
def why_there_is_no_gpu():
    try:
        kitlib.sanitize(backend="gpu")
    except kitlib.NotCheckedError as error:
        return str(error)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_there_is_no_gpu()):
        pytest.skip(reason)
