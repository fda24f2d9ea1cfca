PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)
# Images often set this. Each of the tests' thousands of processes would then compile rdzv anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-long pods quick lint bench bench-pods chaos simulate twin torch-range surface proto proto-check

demo: $(VENV)/.demo  ## Kill a rank, read the error, run again.
	$(BIN)/rdzv demo

test: $(VENV)/.dev  ## All but the long tests. Those that need a missing program skip, and say which.
	$(BIN)/pytest -n 4 --dist worksteal -m "not long and not pods" $(ARGS)

test-long: $(VENV)/.dev  ## The tests that take too long for `make test`.
	$(BIN)/pytest -n 3 --dist worksteal -m long $(ARGS)

pods: $(VENV)/.dev  ## The manifests, the chart and the examples on a real Kubernetes. Needs root.
	$(BIN)/pytest -m pods tests/deploy $(ARGS)

quick: $(VENV)/.dev  ## The inner loop: under a minute.
	$(BIN)/pytest -n 4 --dist worksteal -q -m "not slow and not long and not pods" --ignore tests/security --ignore tests/monitoring $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev .venv-torchft/.ready  ## The figures of docs/performance.md. Needs root, for a network namespace.
	$(BIN)/python -m benchmarks $(ARGS)

bench-pods: $(VENV)/.dev  ## The figures of docs/kubernetes.md. Needs what `make pods` does.
	$(BIN)/python -m benchmarks.pods $(ARGS)

simulate: $(VENV)/.dev  ## Many seeded schedules against the core.
	$(BIN)/python -m tests.simulation $(ARGS)

chaos: $(VENV)/.dev  ## Real servers, etcd and clients under faults. Needs root.
	$(BIN)/python -m tests.chaos $(ARGS)

twin: $(VENV)/.dev  ## The same jobs on stock torch and on rdzv, disturbed. ARGS=--help says more.
	$(BIN)/python -m tests.twin $(ARGS)

torch-range:  ## Each way in, release and `why`, on other versions of torch, Python and gRPC.
	scripts/torch-range $(ARGS)

surface: $(VENV)/.dev  ## Add new public items to tests/compat/surface.txt. It removes none.
	$(BIN)/python -m tests.compat.surface

proto: .venv-protoc/.ready  ## Regenerate the code in proto/.
	scripts/generate-proto proto

proto-check: .venv-protoc/.ready  ## Fail if the generated code is stale.
	scripts/generate-proto --check

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/pip
	$(PIP) -e ".[server]" numpy "$$(grep ^torch== requirements-dev.txt)"
	touch $@

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/pip
	$(PIP) -e ".[server]" -r requirements-dev.txt
	touch $@

# The peer of the regroup benchmark. Its opentelemetry needs an older protobuf than ours.
.venv-torchft/.ready:
	$(PYTHON) -m venv .venv-torchft
	.venv-torchft/bin/pip install --quiet --disable-pip-version-check numpy torchft==0.2.0 \
		"$$(grep ^torch== requirements-dev.txt)" opentelemetry-sdk==1.39.1 \
		opentelemetry-api==1.39.1 opentelemetry-exporter-otlp-proto-http==1.39.1
	touch $@

# Generated code refuses a protobuf runtime older than its generator, so the generator is old,
# lives apart, and needs Python 3.12 or earlier.
.venv-protoc/.ready:
	$(PYTHON) -m venv .venv-protoc
	.venv-protoc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.62.3 "setuptools<80"
	touch $@
