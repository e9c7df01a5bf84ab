MODEL ?= fast-10
BOARD ?= pynq-z2
BACKEND ?= fewpix
DATA ?= ../shared/data/train
VALIDATION ?= ../shared/data/val
TEST_DATA ?= ../shared/data/test

# Recipes read the settings from the environment, unexpanded, so that any name stays text.
override MODEL := $(value MODEL)
override BOARD := $(value BOARD)
override BACKEND := $(value BACKEND)
override DATA := $(value DATA)
override VALIDATION := $(value VALIDATION)
override TEST_DATA := $(value TEST_DATA)
export MODEL BOARD BACKEND DATA VALIDATION TEST_DATA

BIN := .venv/bin
SUFFIX := $(if $(filter vitis,$(BACKEND)),-vitis)

PIP_INSTALL := -m pip install --quiet --disable-pip-version-check

PYTHON_VERSION := $(file <.python-version)
PYTHON_PREFIX := .tools/python$(PYTHON_VERSION)
LOCAL_PYTHON := $(PYTHON_PREFIX)/bin/python
INSTALLER := .tools/installer
# The interpreter on PATH, if it runs and can create a virtual environment; else conda-forge's.
PYTHON ?= $(shell python$(PYTHON_VERSION) -c 'import ensurepip' 2>/dev/null \
	&& echo python$(PYTHON_VERSION) || echo $(LOCAL_PYTHON))
# pyenv's shims fail inside the checkout unless they have the version in .python-version.
INSTALLER_PYTHON = $(or $(shell cd / && for name in python3.15 python3; do \
	$$name -c 'import ensurepip, sys; print(sys.executable)' 2>/dev/null && break; done), \
	$(error PATH has no python3.15 or python3 with the modules venv and ensurepip))

define install_python
"$(INSTALLER_PYTHON)" -m venv --clear $(INSTALLER)
$(INSTALLER)/bin/python $(PIP_INSTALL) py-rattler
$(INSTALLER)/bin/python -P python/fewpix/conda_forge.py $(PYTHON_PREFIX) python=$(PYTHON_VERSION)
rm -r $(INSTALLER)
endef

.PHONY: setup setup-hardware demo synth models results timing docs lint test sweep FORCE

setup: .venv/installed
	@$(BIN)/python -m fewpix.tools --for-tests

setup-hardware: .venv/installed-hardware
	@$(BIN)/python -m fewpix.tools

.venv/installed-hardware: pyproject.toml .python-version $(if $(realpath $(BIN)/python),,FORCE)
	@rm -f $@
	$(if $(filter $(LOCAL_PYTHON),$(PYTHON)),$(install_python))
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python $(PIP_INSTALL) --editable ".[hardware]"
	@touch $@

# pip does not repair a partly installed package, so an interruption must recreate .venv.
# slmsuite requires the build of OpenCV that links to libGL, which a server may lack.
.venv/installed: .venv/installed-hardware
	@rm $<
	$(BIN)/python $(PIP_INSTALL) --editable ".[train,hardware,deepinv,test]"
	@$(BIN)/python -c 'import cv2' 2>/dev/null \
		|| $(BIN)/python $(PIP_INSTALL) --no-deps opencv-python-headless
	@touch $< $@

demo: setup-hardware
	$(BIN)/fewpix demo --on rtl -m "$$MODEL" --board "$$BOARD" -o build/demo.png

synth: setup-hardware
	$(BIN)/fewpix synth -m "$$MODEL" --board "$$BOARD" --backend "$$BACKEND" \
		-o "build/$$(basename "$$MODEL" .fewpix)-$$(basename "$$BOARD" .toml)$(SUFFIX)"

models: setup
	$(BIN)/python -m fewpix.training.queue models --data "$$DATA" --validation "$$VALIDATION"

results: setup
	$(BIN)/python benchmarks/results.py --data "$$TEST_DATA" \
		--validation "$$TEST_DATA/../val" --acquisitions "$$TEST_DATA/../real"

timing: setup-hardware
	$(BIN)/python -m fewpix.compiler.ecp5 -m "$$MODEL" --board "$$BOARD"

docs: setup
	$(BIN)/python docs/generate_api.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy --num-workers 2

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

sweep: setup
	$(BIN)/pytest -m slow
