# Every target sets up what it needs, in .venv.

PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# CuPy and NVRTC come along only where there is a GPU to use them.
GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_FLAGS) --constraint constraints.txt

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/cotensor demo

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".$(if $(GPU),[cuda])"
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev$(if $(GPU),$(comma)cuda)]"
	touch $@ .venv/installed

comma := ,
