PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CLIENTS := $(VENV)-clients
LOWEST := $(VENV)-lowest
OLDEST_GYMNASIUM := 1.1.1
NEWEST_GYMNASIUM := 1.4.0
DEMO := runs/demo-$(shell date +%Y%m%d-%H%M%S)
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: assembled demo test outside cluster clients lowest inference windows docs lint proto

demo: $(VENV)/.demo-ready
	$(BIN)/mla-gym train BalanceBall --out $(DEMO)
	$(BIN)/mla-gym run BalanceBall --policy $(DEMO) --video $(DEMO)/BalanceBall.gif

test: $(VENV)/.test-ready
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --quiet -m "not outside and not ray"

# Against Unity's C#, real files and the official client. It skips without conftest.py's variables.
outside: $(VENV)/.test-ready
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal --quiet -m outside

# All that starts Ray: the trainer with up to two nodes on 127.0.0.1, and then RLlib.
cluster: $(VENV)/.test-ready
	$(BIN)/python -m pytest --numprocesses 2 --quiet tests/cluster
	$(BIN)/python -m pytest --numprocesses 2 --quiet -m ray tests/rllib tests/test_examples.py

# Other libraries as our clients, and then Gymnasium's wrappers on its oldest and newest release.
clients: $(CLIENTS)/.ready
	$(CLIENTS)/bin/python -m pytest --numprocesses 2 --quiet tests/clients
	for version in $(OLDEST_GYMNASIUM) $(NEWEST_GYMNASIUM); do \
	  PYTHONPATH=$(CLIENTS)/gymnasium-$$version EXPECTED_GYMNASIUM=$$version \
	    $(CLIENTS)/bin/python -m pytest --quiet tests/clients/test_gymnasium.py || exit 1; \
	done

# The tests with the oldest release of each dependency that pyproject.toml allows, the extras' too.
# Ray needs a newer Gymnasium and NumPy than the rest, so its tests get those from a folder.
lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/python -m pytest --numprocesses 2 --dist worksteal --quiet -m "not outside"
	PYTHONPATH=$(abspath $(LOWEST))/ray $(LOWEST)/bin/python -c 'import mla_gym.rllib'
	PYTHONPATH=$(abspath $(LOWEST))/ray $(LOWEST)/bin/python -m pytest --numprocesses 2 --quiet \
	  -m "not outside" tests/rllib

# Exports in Unity's own inference code. It skips without the variables in tests/inference.
inference: $(VENV)/.test-ready
	$(BIN)/python -m pytest --numprocesses 2 --quiet tests/inference

# WINDOWS_PYTHON runs Windows' Python under Wine. Ray has no wheels there.
windows:
	$(WINDOWS_PYTHON) -m pytest --numprocesses 2 --dist worksteal --quiet \
	  tests/envs tests/unity tests/cli tests/training/test_keeping_work.py \
	  tests/training/test_checkpoints.py tests/training/test_run_folder.py \
	  tests/training/test_official_runs.py tests/training/test_pool.py

docs: $(VENV)/.test-ready assembled
	$(BIN)/mkdocs build

# mypy and mkdocstrings cannot follow the mapping of wrappers/ into the package, so they read a copy.
assembled:
	rm -rf build/assembled && mkdir -p build/assembled
	cp -R mla_gym build/assembled/ && cp -R wrappers build/assembled/mla_gym/

lint: $(VENV)/.test-ready assembled
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict build/assembled/mla_gym

# This protoc writes no check of the runtime's version, so its output imports beside protobuf 5 to 7.
proto:
	$(PYTHON) -m venv build/protoc
	build/protoc/bin/python -m pip install --quiet grpcio-tools==1.62.3 "setuptools<80"
	build/protoc/bin/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. mla_gym/protocol/wire.proto

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[train]"
	touch $@

$(VENV)/.test-ready: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) --editable ".[sb3,rllib,tune,dev]"
	touch $@

# The clients pin other versions of some packages, so they get an environment of their own. It sees
# the main one, which keeps pip from fetching a second torch.
$(CLIENTS)/.ready: $(VENV)/.test-ready
	$(PYTHON) -m venv $(CLIENTS)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
	  > "$$($(CLIENTS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/main.pth"
	$(CLIENTS)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[clients]"
	for version in $(OLDEST_GYMNASIUM) $(NEWEST_GYMNASIUM); do \
	  $(BIN)/python -m pip install --quiet --no-deps --upgrade \
	    --target $(CLIENTS)/gymnasium-$$version gymnasium==$$version || exit 1; \
	done
	touch $@

# Turns each lower bound on its input into a pin.
PINS := grep -oE '"[a-z][^" ]*>=[0-9.]+"' | sed -E 's/"//g; s/\[.*\]//; s/>=/==/'

$(LOWEST)/.ready: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -vE '^(requires|ray|rllib) ' pyproject.toml | $(PINS) > $(LOWEST)/pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/pins.txt --editable ".[sb3,tune,dev]"
	grep -vE '^(gymnasium|numpy)=' $(LOWEST)/pins.txt > $(LOWEST)/ray-pins.txt
	grep '^rllib ' pyproject.toml | $(PINS) >> $(LOWEST)/ray-pins.txt
	$(LOWEST)/bin/python -m pip install --quiet --constraint $(LOWEST)/ray-pins.txt \
	  --target $(LOWEST)/ray "ray[rllib]"
	touch $@
