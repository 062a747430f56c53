PYTHON ?= python3
BIN := .venv/bin
# Huge pages make tracing quicker on Linux.
PYTEST := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest
# Grappler is on or off for a whole process, so the suite is two runs. Neighbouring tests share traces.
WITH_GRAPPLER := $(PYTEST) -m grappler
WITHOUT_GRAPPLER := $(PYTEST) -m "not grappler" --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test coverage lint compat

demo: .venv/.installed
	rm -rf runs/demo
	$(BIN)/official-inputs train --experiment=digits --model_dir=runs/demo

# The two run side by side. The short one fills the time in which the other waits, and its output stays in the pipe.
test: SHELL := bash
test: .venv/.installed
	set -o pipefail; nice -n 4 env $(WITH_GRAPPLER) 2>&1 | { $(WITHOUT_GRAPPLER) </dev/null; status=$$?; cat; exit $$status; }

coverage: .venv/.installed
	$(WITH_GRAPPLER) --cov=official_inputs --cov-report=
	$(WITHOUT_GRAPPLER) --cov=official_inputs --cov-append --cov-fail-under=95

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# `make compat CASES="order seeds.chains*"` runs only some cases.
compat: .venv/.installed
	set -f; $(BIN)/python -m compatibility check $(CASES)

.venv/.installed: setup.cfg setup.py $(wildcard official_inputs/ops/native/*.[ch])
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and Model Garden into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@
