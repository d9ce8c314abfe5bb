PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many commands that tests and benchmarks start would compile rigsplit again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-live lint bench bench-real bench-diagnosis bench-faults bench-improve

$(BIN)/rigsplit: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/rigsplit
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: $(BIN)/rigsplit
	$(BIN)/rigsplit demo

test: .venv/dev
	$(BIN)/pytest -q -n 3 --dist worksteal -rfEs

test-slow: .venv/dev
	$(BIN)/pytest -q -n 3 --dist worksteal -rfEs -m 'slow and not live'

test-live: .venv/dev
	scripts/live-model $(BIN)/pytest -m live

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.cache/peers/ready: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .cache/peers
	.cache/peers/bin/pip install --quiet -r $<
	touch $@

bench: .venv/dev .cache/peers/ready
	$(BIN)/python benchmarks/harness.py --peers .cache/peers/bin/python
	$(BIN)/python -m benchmarks.viewer
	$(BIN)/python -m benchmarks.load

bench-real: $(BIN)/rigsplit
	scripts/live-model --model granite-4.0-350m --model smollm2-360m $(BIN)/python benchmarks/real_models.py

bench-diagnosis: $(BIN)/rigsplit
	$(BIN)/python benchmarks/diagnosis.py "$(or $(TAU),$(error Set TAU to the folder of the tau-bench runs))"
	$(BIN)/python benchmarks/diagnosis_files.py .cache/real-models/eval.db

bench-faults: .venv/dev
	$(BIN)/pytest -q -n 3 -m 'not live' --draws 40 tests/faults
	$(BIN)/python -m benchmarks.faults

.cache/gepa: | $(BIN)/rigsplit
	$(BIN)/pip install --quiet --target $@ gepa==0.1.4

bench-improve: .cache/gepa
	PYTHONPATH=.cache/gepa $(BIN)/python -m benchmarks.improve
