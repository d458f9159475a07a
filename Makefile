PYTHON_VERSION := $(file < .python-version)
DEVICE ?= cpu
BIN := .venv/bin
INSTALLED := .venv/installed
INSTALL := $(BIN)/uv pip install --quiet
# One process more than the two cores that it is sized for, since tests of Ray mostly wait.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder
OLDEST_TORCH := torch==2.11.0

# Each Python that a test starts would compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install install-older-pythons demo drill test test-fast test-gpu test-older-pythons lint docs soak
.PHONY: bench bench-accuracy bench-auto-lstm

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	@.ci/create-venv $(PYTHON_VERSION) .venv
	@echo 'Installing into .venv. torch is a download of about 3 GB.'
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable '.[dev,onnx,frameworks]'
	@touch $@

demo: $(INSTALLED)
	$(BIN)/python -m sweeps launch --trials 8

drill: $(INSTALLED)
	@echo 'The device "sim" is SIMULATED on the CPU, and its faults are injected. No GPU is involved.'
	$(BIN)/python -m sweeps launch tests/accelerator/drill.yaml

test: $(INSTALLED)
	$(PYTEST)

test-fast: $(INSTALLED)
	$(PYTEST) -m 'not slow'

test-gpu: $(INSTALLED)
	$(BIN)/python -m pytest -m gpu

# The source on the Python and torch of GPU images, and a script whose own interpreter has only torch.
test-older-pythons: install-older-pythons
	.venv-3.12/bin/python -m pytest tests/older_pythons.py tests/trainers/test_torch_settings.py \
		tests/sdeint/test_backprop.py::test_whatever_the_drift_reads_gets_its_gradient_once \
		tests/scripts/test_watching.py::test_norms_are_the_scripts_own_and_every_spelling_of_cuda_means_the_cpu

install-older-pythons: .venv-3.12/installed .venv-3.11/installed

.venv-3.12/installed: $(INSTALLED)
	@.ci/create-venv 3.12 $(@D) --without-pip
	grep -v -e ^torch== -e ^triton== constraints.txt | \
		$(INSTALL) --python $(@D) --constraint - --requirement pyproject.toml $(OLDEST_TORCH) pytest
	@touch $@

.venv-3.11/installed: $(INSTALLED)
	@.ci/create-venv 3.11 $(@D) --without-pip
	$(INSTALL) --python $(@D) $(OLDEST_TORCH)
	@touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python -m docs.reference

soak: $(INSTALLED)
	$(BIN)/python -m benchmarks.soak

# The benchmarks find their tables through SWEEPS_TEST_DATA. See docs/performance.md.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.solvers --device $(DEVICE)
	$(BIN)/python -m benchmarks.sdeint --device $(DEVICE)
	$(BIN)/python -m benchmarks.training --device $(DEVICE)
	$(BIN)/python -m benchmarks.task --device $(DEVICE)
	$(BIN)/python -m benchmarks.guards
	$(BIN)/python -m benchmarks.script --device $(DEVICE)
	$(BIN)/python -m benchmarks.audit --device $(DEVICE)
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.large
	$(BIN)/python -m benchmarks.sweep --device $(DEVICE)

bench-accuracy: $(INSTALLED)
	$(BIN)/python -m benchmarks.accuracy --device $(DEVICE)
	$(BIN)/python -m benchmarks.known_process --device $(DEVICE)
	$(BIN)/python -m benchmarks.search $(SWEEPS_TEST_DATA)/curves
	$(BIN)/python -m benchmarks.retail --device $(DEVICE)

bench-auto-lstm: $(INSTALLED)
	$(BIN)/python -m benchmarks.auto_lstm --device $(DEVICE)
