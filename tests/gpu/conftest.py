import functools

import engine_worker
import pytest

from kitlib.running.gpu import build, workers


@pytest.fixture
def engine_workers(monkeypatch):
    """Gives the worker for a tool. The edited PTX must still compile for a real GPU."""
    living, link = functools.cache(engine_worker.EngineWorker), build.link
    monkeypatch.setattr(workers, "living", lambda tool=None: living(tool))
    monkeypatch.setattr(build, "link", lambda *args: link(*args) and engine_worker.link(*args))
    monkeypatch.setattr(build, "scatter", functools.cache(build.scatter.__wrapped__))
    return living


@pytest.fixture(params=["engine", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_gpu(request):
    if request.param == "engine":
        request.getfixturevalue("engine_workers")
