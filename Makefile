BIN := .venv/bin
# Local nodes need root, and so do the tests that build them.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI)
FOR_NODES := git openssh-client python3-venv runc iproute2 mmdebstrap debian-archive-keyring apt-utils gpg gpg-agent
FOR_TESTS := openssh-server buildah systemd e2fsprogs openssl
missing = $(shell for name in $(1); do dpkg-query -W -f '$${Status}' $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done)
install = $(if $(call missing,$(1)),$(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
	apt-get install -qq -y --no-install-recommends $(call missing,$(1)),@true)
# Real clusters mostly wait. A module's tests stay together and in order, as they share a cluster.
SIDE_BY_SIDE := --numprocesses=3 --dist=loadfile --no-loadscope-reorder

.PHONY: demo demo-remove test bench check lint packages test-packages reference

demo: .venv/installed
	$(SUDO) $(BIN)/keelwright demo

demo-remove:
	$(SUDO) $(BIN)/keelwright demo --remove

test: test-packages .venv/installed
	$(SUDO) $(BIN)/pytest $(SIDE_BY_SIDE) --durations=15

bench: .venv/installed
	$(SUDO) $(BIN)/python -m tests.benchmarks $(BENCH)

check: lint
	$(BIN)/pytest $(SIDE_BY_SIDE) -q -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" ansible-lint --offline playbooks

reference: .venv/installed
	$(BIN)/python -m docs.generate

packages:
	$(call install,$(FOR_NODES))

test-packages:
	$(call install,$(FOR_TESTS))

.venv/installed: pyproject.toml constraints.txt | packages
	python3 -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@
