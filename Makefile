PYTHON ?= python3
BIN := .venv/bin
# Huge pages make tracing quicker on Linux.
PYTEST := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(BIN)/pytest
IN_PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal
# Grappler is on or off for a whole process, so the suite is two runs. Neighbouring tests share traces.
WITH_GRAPPLER := $(PYTEST) -m grappler
# oneDNN's rewriting goes through all of TensorFlow's kernels for each op of each new pipeline.
WITHOUT_GRAPPLER := TF_ENABLE_ONEDNN_OPTS=0 $(PYTEST) -m "not grappler" $(IN_PARALLEL)
# What of tests/backends needs neither JAX nor PyTorch, for the default install.
BESIDE_TF_KERAS := $(addprefix tests/backends/,test_input_timer.py test_keras.py test_lean.py test_loader.py)
ON_EACH_BACKEND := $(addprefix tests/backends/,test_input_timer.py test_keras.py)

.PHONY: demo docs test test-tutorial test-frameworks test-backends test-oldest coverage lint compat

demo: .venv/.installed
	rm -rf runs/demo
	$(BIN)/official-inputs train --experiment=digits --model_dir=runs/demo

# The two run side by side. The short one fills the time in which the other waits, and its output stays in the pipe.
test: SHELL := bash
test: .venv/.installed
	set -o pipefail; nice -n 7 env $(WITH_GRAPPLER) 2>&1 | { $(WITHOUT_GRAPPLER) </dev/null; status=$$?; cat; exit $$status; }

# The tutorial and the guides that call `train`. They build real models, so `make test` leaves them out.
test-tutorial: .venv/.installed
	mkdir -p runs
	$(PYTEST) tests/docs/tutorial.py tests/docs/guides.py --basetemp=runs/tutorial $(IN_PARALLEL)

docs: .venv/.installed
	$(BIN)/python -m manual
	PYTHONPATH=. $(BIN)/zensical build --strict --clean

# Each of these has a lean install of its own in .venvs, beside the newest TensorFlow.
LEAN_PYTHONS ?= 3.10 3.14
CORE_TESTS = $(shell grep -v '^\#' tests/core.txt)
LEAN_PYTEST = GLIBC_TUNABLES=glibc.malloc.hugetlb=1 $(<D)/bin/pytest
LEAN_INSTALL = OFFICIAL_INPUTS_LEAN=1 $(@D)/bin/pip install --quiet --disable-pip-version-check --editable . \
	pytest pytest-xdist trustme

test-frameworks: test-backends test-oldest $(addprefix test-lean-,$(LEAN_PYTHONS))

test-backends: .venvs/backends/.installed .venv/.installed
	KERAS_BACKEND=tensorflow $(LEAN_PYTEST) tests/backends --numprocesses=2
	KERAS_BACKEND=jax $(LEAN_PYTEST) $(ON_EACH_BACKEND) --numprocesses=2
	KERAS_BACKEND=torch $(LEAN_PYTEST) $(ON_EACH_BACKEND) --numprocesses=2
	$(PYTEST) $(BESIDE_TF_KERAS) --numprocesses=2

test-oldest: .venvs/oldest/.installed
	PYTHONPATH=$(abspath $(<D)) $(PYTEST) tests/backends/test_jobs.py tests/backends/test_keras.py \
		-k "two_jax or data_parallel or unbroken or padding" --numprocesses=2

test-lean-%: .venvs/lean-%/.installed
	$(LEAN_PYTEST) -m "grappler and not full_install" $(CORE_TESTS)
	TF_ENABLE_ONEDNN_OPTS=0 $(LEAN_PYTEST) -m "not grappler and not full_install" $(IN_PARALLEL) $(CORE_TESTS)

coverage: .venv/.installed
	$(WITH_GRAPPLER) --cov=official_inputs --cov-report=
	$(PYTEST) $(BESIDE_TF_KERAS) --cov=official_inputs --cov-append --cov-report=
	$(WITHOUT_GRAPPLER) --cov=official_inputs --cov-append --cov-fail-under=95

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# `make compat CASES="order seeds.chains*"` runs only some cases.
compat: .venv/.installed
	set -f; $(BIN)/python -m compatibility check $(CASES)

BUILD_INPUTS := setup.cfg setup.py

.venvs/backends/.installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv $(@D)
	$(LEAN_INSTALL) jax torch==2.13.0 lightning orbax-checkpoint albumentations datasets
	@touch $@

# The oldest that we allow, to be put in front of .venv's. The newest TensorFlow wants a newer Keras.
.venvs/oldest/.installed: setup.cfg .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --upgrade --no-deps --target=$(@D) \
		keras==3.10.0 jax==0.5.1 jaxlib==0.5.1
	@touch $@

.PRECIOUS: .venvs/lean-%/.installed
.venvs/lean-%/.installed: $(BUILD_INPUTS)
	python=$$(.ci/find-python $*) && "$$python" -m venv $(@D)
	$(LEAN_INSTALL)
	@touch $@

.venv/.installed: $(BUILD_INPUTS)
	$(PYTHON) -m venv .venv
	@echo "Installing TensorFlow and Model Garden into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev,docs]"
	@touch $@
