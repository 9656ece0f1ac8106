BIN := $(CURDIR)/.venv/bin

# Every process that a test or the demo starts would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-heavy coverage lint bench pins servers

demo: .venv/installed
	$(BIN)/squadbus demo --work

test: servers
	$(BIN)/pytest -q -n 3 -m "not heavy"

test-heavy: servers
	$(BIN)/pytest -q -n 2 -m heavy

# The quick tests, with every Python process that they start measured.
coverage: servers
	rm -rf build/coverage && mkdir -p build/coverage
	COVERAGE_PROCESS_START=$(CURDIR)/pyproject.toml COVERAGE_FOLDER=$(CURDIR)/build/coverage $(MAKE) test
	$(BIN)/coverage combine -q
	$(BIN)/coverage report

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

servers: .venv/installed
	@$(BIN)/python -c "from squadbus.hub.run.binaries import *; find_or_fetch(NATS); find_or_fetch(REDIS)"

$(BIN)/uv:
	python3 -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[all]" --group dev
	@touch $@
