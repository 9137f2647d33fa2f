# Each target sets up .venv first. PYTHON must be 3.14 or newer.
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

version_of = $(shell $(1) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)
# The default is the first of these that runs.
ifeq ($(origin PYTHON),undefined)
CANDIDATES := python$(shell cat .python-version) python3.15
PYTHON := $(firstword $(foreach name,$(CANDIDATES),$(if $(call version_of,$(name)),$(name))) python3)
endif
WANTED := $(call version_of,$(PYTHON))
PRESENT := $(call version_of,$(BIN)/python)
# An environment of another Python than the one that was asked for is made again.
ifneq ($(origin PYTHON),file)
ifneq ($(WANTED),$(PRESENT))
.PHONY: $(VENV)/installed
endif
endif

.PHONY: demo test test-minimums lint reproduce bench docs

demo: $(VENV)/installed
	$(BIN)/ursim preprocess --dataset demo
	$(BIN)/ursim compare

# Under PYTHONDONTWRITEBYTECODE, each process that a test starts would otherwise compile the source again.
test: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q cli recsys_core
	$(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder

# The tests, with each library at the oldest version that pyproject.toml allows.
test-minimums: OLDEST = .venv-minimums
test-minimums:
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -nE 's/.*"([a-z0-9-]+)(\[.*\])?>=([0-9.]+)[";].*/\1==\3/p' pyproject.toml > $(OLDEST)/minimums.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check -c $(OLDEST)/minimums.txt -e '.[dev]'
	$(OLDEST)/bin/pytest -n auto --dist loadfile --no-loadscope-reorder

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ARCHIVE=ml-20m.zip uses that file and needs no network.
reproduce: $(VENV)/installed
	$(BIN)/ursim reproduce paper $(if $(ARCHIVE),--dataset "$(ARCHIVE)")

# BENCH holds options; `make bench BENCH=--help` lists them.
bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(BENCH)

docs: $(VENV)/installed
	$(BIN)/python docs/settings.py > docs/settings.md

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null || { \
		echo "ursim needs Python 3.14 or newer, and $(PYTHON) is $(if $(WANTED),version $(WANTED),not installed)."; \
		echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=/path/to/python3.14"; exit 1; } >&2
	$(PYTHON) -m venv $(if $(and $(wildcard $(VENV)/pyvenv.cfg),$(filter-out $(PRESENT),$(WANTED))),--clear) $(VENV)
	$(INSTALL) -e .
	@touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) -e '.[dev]'
	$(INSTALL) -e '.[oracle]' || echo "Surprise did not install, so the tests that compare with it will be skipped."
	@touch $@
