# Lab hosts are made in namespaces, which takes root.
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=ROCMFLEET_LAB)
BIN := .venv/bin
PACKAGES := python3-venv mmdebstrap debian-archive-keyring openssh-client util-linux gcc libc6-dev git
SLOW_PACKAGES := qemu-system-x86 qemu-utils ovmf fdisk e2fsprogs

# Installs those of the given Debian packages that are missing.
define need
	@missing=$$(for name in $(1); do dpkg -s $$name 2>/dev/null | grep -q 'ok installed' || echo $$name; done); \
	if [ -n "$$missing" ]; then \
	  $(SUDO) apt-get update -qq; \
	  $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends $$missing; \
	fi
endef

.PHONY: demo test test-slow lint benchmark lab lab-down docs system

demo: .venv/made
	-@$(MAKE) --no-print-directory system
	@if $(SUDO) true; then $(SUDO) $(BIN)/python -B -m lab demo; else $(BIN)/python -m lab demo; fi

test: system lint
	$(SUDO) $(BIN)/python -B -m pytest -p no:cacheprovider -n auto --maxprocesses=4 --dist=worksteal

lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test-slow: system .venv/has-test .venv/has-slow
	$(call need,$(SLOW_PACKAGES) $(if $(shell command -v chromium),,chromium))
	$(SUDO) $(BIN)/python -B -m pytest -p no:cacheprovider -n 2 --dist=worksteal -m slow $(ONLY)

benchmark: system .venv/has-benchmark
	$(SUDO) $(BIN)/python -m benchmarks $(ONLY)

lab: system .venv/made
	$(SUDO) $(BIN)/python -B -m lab up

lab-down:
	$(SUDO) $(BIN)/python -B -m lab down

docs: .venv/made
	$(BIN)/python -m tests.support.docs

system:
	$(call need,$(PACKAGES))

.venv/made: pyproject.toml
	@python3 -c 'import ensurepip' 2>/dev/null || $(MAKE) --no-print-directory system
	python3 -m venv .venv
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q src
	@touch $@

.venv/has-%: .venv/made
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
