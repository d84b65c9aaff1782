# Each target sets up what it needs: only Python 3.15 and make are assumed.
PYTHON ?= python3
VENV ?= .venv
# Most tests wait rather than compute, so there are more workers than cores.
WORKERS ?= 6
# make chaos goes on until it has seen at least so many permits and faults.
SEED ?= 1
PERMITS ?= 1000000
FAULTS ?= 200

# Many containers set it, and each of the tests' several hundred Pythons would then compile the project anew.
unexport PYTHONDONTWRITEBYTECODE

BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
INSTALLED := $(VENV)/.with-dev
# make test-upgrade and make bench run this commit, from a virtual environment of its own, beside the working tree.
RELEASED_COMMIT := 0eaa8f5c9de5e1b79203a45933499cf660fc1a10
RELEASED := $(abspath $(VENV))/released-$(RELEASED_COMMIT)

.PHONY: test test-long test-upgrade lint demo llm-gateway e2e chaos bench bench-all

test: $(INSTALLED)
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest -n $(WORKERS) -m 'not long' $(PYTEST_ARGS)

test-long: $(INSTALLED)
	$(BIN)/python -m tests.support.programs
	$(BIN)/pytest -n 3 -m long $(PYTEST_ARGS)

test-upgrade: $(INSTALLED) $(RELEASED)/.installed
	$(BIN)/python -m tests.support.programs
	RELEASED_COMMIT=$(RELEASED_COMMIT) RELEASED_VENV=$(RELEASED) $(BIN)/pytest tests/upgrade/side_by_side $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.lint.lua

demo: $(VENV)/.with-sandbox
	$(BIN)/python examples/demo.py

llm-gateway: $(VENV)/.with-sandbox
	$(BIN)/python examples/llm_gateway/run.py

chaos: $(INSTALLED)
	$(BIN)/python -m tests.support.programs
	$(BIN)/python -m tests.chaos --seed $(SEED) --permits $(PERMITS) --faults $(FAULTS)

e2e: $(INSTALLED)
	$(BIN)/python -m tests.e2e.on_kind $(PYTEST_ARGS)

bench: $(VENV)/.with-bench $(RELEASED)/.installed
	$(BIN)/python -m benchmarks.peers $(BENCH_ARGS)
	$(BIN)/python -m benchmarks.redis_cpu $(RELEASED)/bin/python
	$(BIN)/python -m benchmarks.local

bench-all: bench
	for name in keys rates tenants interfaces web transports proxy jobs adaptive postgres commands capacity footprint resize_latency operator_scale; do \
		$(BIN)/python -m benchmarks.$$name || exit; \
	done

# It needs the commit in git's history, which a shallow clone lacks.
$(RELEASED)/.installed: | $(INSTALLED)
	$(BIN)/python -m venv --clear $(RELEASED)
	git archive --prefix=source/ --output=$(RELEASED)/source.tar $(RELEASED_COMMIT)
	tar -xf $(RELEASED)/source.tar -C $(RELEASED)
	$(RELEASED)/bin/pip install --quiet --disable-pip-version-check \
		--constraint $(RELEASED)/source/constraints.txt '$(RELEASED)/source[sandbox]'
	touch $@

# Each mark stands for one extra of pyproject.toml, so the demo need not wait for the tests' packages.
$(VENV)/.with-%: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and "Python 3.15 or later is needed: try make PYTHON=python3.15")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) '.[$*]'
	touch $@
