PYTHON ?= python3
BIN := .venv/bin
# Each worker takes neighbouring tests, so the browser's share one JupyterLab, and a file's share its builds.
PYTEST := $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

.PHONY: lab bytecode test test-slow test-floors test-install lint

lab: .venv/installed
	$(BIN)/python -m kitlib.lab $(LAB_FLAGS)

# Many tests start Python. Where PYTHONDONTWRITEBYTECODE is set, as in many containers, each would compile kitlib anew.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q kitlib

test: bytecode
	$(PYTEST) -m 'not slow'

test-slow: bytecode
	$(PYTEST) -m slow

# A few minutes of tests, which between them use every dependency but JupyterLab itself and NVML.
FLOOR_FILES := readers sharing views running programs/test_texture_programs.py test_progress.py
FLOOR_TESTS := memcheck_overrun or ncu_raw or torch_fragmented or many_files or test_casefile or test_progress \
	or vega_5 or whole_small or short_summary or removed_and_added or its_fix_confirmed or has_its_buffer \
	or share_its_variables or saved_launch_replays or correct_program_is_clean

test-floors: .venv-floors/installed
	XDG_CACHE_HOME=$(CURDIR)/.venv-floors/cache .venv-floors/bin/pytest $(addprefix tests/,$(FLOOR_FILES)) \
		-k '$(FLOOR_TESTS)'

# Beside PyPI's CUDA build of this release.
TORCH ?= 2.14.1

test-install:
	PYTHON=$(PYTHON) .ci/beside_pytorch.sh .venv-pytorch $(TORCH)
	rm -r .venv-pytorch

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv-floors/installed: pyproject.toml .ci/floors.py
	$(PYTHON) -m venv --clear .venv-floors
	$(PYTHON) .ci/floors.py > .venv-floors/floors.txt
	.venv-floors/bin/pip install --quiet --no-compile --constraint .venv-floors/floors.txt --editable . hypothesis nbclient pytest
	touch $@
