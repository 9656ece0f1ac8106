BIN := $(CURDIR)/.venv/bin
LAYERS := adapters bus changes cli control executor hub identity presence supervisor tui

# Every process that a test or the demo starts would otherwise compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-heavy lint bench pins servers tree

demo: .venv/installed
	$(BIN)/squadbus demo

test: servers
	$(BIN)/pytest -q -n 3 -m "not heavy"

test-heavy: servers
	$(BIN)/pytest -q -n 2 -m heavy

lint: .venv/installed tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/tree && $(BIN)/mypy --config-file ../../pyproject.toml -p squadbus
	cd build/tree && $(BIN)/lint-imports --no-logo ../../pyproject.toml

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

pins: $(BIN)/uv
	$(BIN)/uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o constraints.txt

servers: .venv/installed
	@$(BIN)/python -c "from squadbus.hub.binaries import *; find_or_fetch(NATS); find_or_fetch(REDIS)"

# The folders as they are once installed, under one package: mypy and import-linter read this.
tree:
	@mkdir -p build/tree/squadbus
	@find build/tree/squadbus -maxdepth 1 -type l ! -exec test -e {} \; -delete
	@for path in sdk/*.py $(LAYERS); do ln -sfn $(CURDIR)/$$path build/tree/squadbus/$${path#sdk/}; done

$(BIN)/uv:
	python3 -m venv .venv
	$(BIN)/pip install -q uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[all]" --group dev
	@touch $@
