PYTHON ?= python3
BIN := .venv/bin
# Neighbouring tests share what was traced, and huge pages make tracing quicker on Linux.
PYTEST := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test coverage lint

demo: .venv/.installed
	rm -rf runs/demo
	$(BIN)/official-inputs train --experiment=digits --model_dir=runs/demo

test: .venv/.installed
	$(PYTEST)

coverage: .venv/.installed
	$(PYTEST) --cov=official_inputs --cov-fail-under=90

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/.installed: setup.cfg
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and Model Garden into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@
