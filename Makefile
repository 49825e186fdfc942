PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
READY = $(VENV)/.ready

FOOTAGE ?=
ARCHIVE ?= seareel-archive
RUNNER ?= inline
# Options of `seareel sources`, such as --timezone UTC.
PLACING ?=
REQUEST ?= {}

.PHONY: test test-slow lint bench model jobs clean

test: $(READY)
	$(BIN)/python -m pytest -q -n auto --dist loadgroup -m "not slow"

# Some of these kill the one-machine cluster's daemons, so nothing else may use it meanwhile.
test-slow: $(READY)
	$(BIN)/python -m pytest -q -m slow

# mypy cannot follow an editable install's mapping of mr/ to seareel.mr, so it reads a built tree.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed
	mkdir -p build/typed
	cp -R lib/seareel build/typed/seareel
	cp -R mr build/typed/seareel/mr
	MYPYPATH=build/typed $(BIN)/mypy -p seareel
	PYTHONPATH=build/typed $(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python bench/ingest.py $(if $(FOOTAGE),"$(FOOTAGE)")

# Trains the detector's network from generated scenes, and replaces the shipped weights. It resumes if interrupted.
model: $(READY)
	$(BIN)/python -m pip install --quiet --editable '.[train]'
	mkdir -p build
	$(BIN)/python -m seareel.vision.training.train lib/seareel/vision/motion/scorer.onnx --checkpoint build/scorer.pt
	rm build/scorer.pt

# What `seareel ingest` does, one job at a time. The shell takes the user's text from the environment, so it stays text.
jobs: export JOBS_FOOTAGE = $(value FOOTAGE)
jobs: export JOBS_ARCHIVE = $(value ARCHIVE)
jobs: export JOBS_REQUEST = $(value REQUEST)
jobs: $(READY)
	@test -n "$$JOBS_FOOTAGE" || { echo "name the footage: make jobs FOOTAGE=folder" >&2; exit 2; }
	set -e; sources=$$(mktemp); trap 'rm -f "$$sources"' EXIT; \
	$(BIN)/seareel sources $(PLACING) --archive "$$JOBS_ARCHIVE" --json -- "$$JOBS_FOOTAGE" > "$$sources"; \
	$(BIN)/python -m seareel.mr.chain --runner $(RUNNER) --archive "$$JOBS_ARCHIVE" --request "$$JOBS_REQUEST" \
		mr/learn.py mr/ingest.py < "$$sources"
	$(BIN)/seareel stats --archive "$$JOBS_ARCHIVE"

$(VENV)/.ready: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

clean:
	rm -rf $(VENV) build .mypy_cache .pytest_cache .ruff_cache .hypothesis
