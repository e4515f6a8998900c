PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint proto

demo: $(VENV)/.demo-ready
	$(BIN)/mla-gym train BalanceBall --out $(DEMO)
	$(BIN)/mla-gym run BalanceBall --policy $(DEMO) --video $(DEMO)/BalanceBall.gif

test: $(VENV)/.test-ready
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --quiet

# mypy cannot follow the mapping of wrappers/ into the package, so it checks an assembled copy.
lint: $(VENV)/.test-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/typed && mkdir -p build/typed
	cp -R mla_gym build/typed/ && cp -R wrappers build/typed/mla_gym/
	$(BIN)/mypy --strict build/typed/mla_gym

# This protoc writes no check of the runtime's version, so its output imports beside protobuf 5 to 7.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 "setuptools<80"
	build/protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. mla_gym/protocol/wire.proto

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[sb3]"
	touch $@

$(VENV)/.test-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[sb3,rllib,dev]"
	touch $@
