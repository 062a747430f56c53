PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test coverage lint

demo: .venv/.installed
	rm -rf runs/demo
	$(BIN)/official-inputs train --experiment=digits --model_dir=runs/demo

test: .venv/.installed
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4

coverage: .venv/.installed
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --cov=official_inputs --cov-fail-under=90

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and Model Garden into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@
