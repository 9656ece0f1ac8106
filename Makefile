BIN := $(CURDIR)/.venv/bin

# Every process that a test or the demo starts would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-heavy lint bench pins servers

demo: .venv/installed
	$(BIN)/squadbus demo

test: servers
	$(BIN)/pytest -q -n 3 -m "not heavy"

test-heavy: servers
	$(BIN)/pytest -q -n 2 -m heavy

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

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[all]" --group dev
	@touch $@
