# Thin fronts for the command line. Values reach it through the environment, so they stay text.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CLI := $(BIN)/vllm-images
# Where Python is set to cache no bytecode, each of the tests' many commands would compile us again.
COMPILE := $(BIN)/python -m compileall -q src
export TARGET BASE TAG PLATFORM REGISTRY OUTPUT BUILDER AGAINST WITH

option = $(if $($(1)),$(2) "$$$(1)")
switch = $(if $(filter-out 0 no false off,$($(1))),$(2))
target = $(if $(TARGET),"$$TARGET")
registry = $(call option,REGISTRY,--registry)

.DEFAULT_GOAL := help
.PHONY: help setup demo image render check verify pull download run test test-vllm lint bench dist

help: ## this list
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | awk -F '\t' '{printf "make %-10s %s\n", $$1, $$2}'

setup: $(VENV)/.ready ## make the environment; every other target does so on first use

demo: setup ## build mi355x on a stand-in base, with no Docker and no GPU
	@$(BIN)/python -m ci.demo

image: setup ## build TARGET; also BASE, TAG, PLATFORM, REGISTRY, PUSH=1, VERIFY=1, VERBOSE=1, OUTPUT, BUILDER
	@$(CLI) build $(target) $(call option,BASE,--base) $(call option,TAG,--tag) \
		$(call option,PLATFORM,--platform) $(registry) $(call option,OUTPUT,--output) \
		$(call option,BUILDER,--builder) $(strip $(call switch,PUSH,--push) $(call switch,VERIFY,--verify) $(call switch,VERBOSE,--verbose)) $(ARGS)

render: setup ## write images/ from the recipes
	@$(CLI) render $(target) $(ARGS)

check: setup ## judge TARGET, or all, with no build; also AGAINST='vllm>=0.30', WITH
	@$(CLI) check $(target) $(call option,AGAINST,--against) $(call option,WITH,--with) $(ARGS)

verify: setup ## ask TARGET's image itself; ARGS=--serve starts it and generates
	@$(CLI) verify $(target) $(registry) $(call option,TAG,--image) $(ARGS)

pull: setup ## fetch TARGET's published image; also REGISTRY
	@$(CLI) pull $(target) $(registry) $(ARGS)

download: setup ## fetch TARGET's model and draft into the cache that run mounts
	@$(CLI) download $(target) $(ARGS)

run: setup ## start TARGET with its devices; ARGS='-- --max-model-len 4096' overrides a flag
	@$(CLI) run $(target) $(registry) $(call option,TAG,--image) $(ARGS)

test: $(VENV)/.ready-dev ## the tests; those that need a Docker engine run if one answers
	@$(COMPILE)
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

test-vllm: $(VENV)/.ready-dev ## the slow tests, most of which install all of vLLM (about 50 GB of disk)
	@$(COMPILE)
	$(BIN)/pytest -m vllm $(ARGS)

lint: $(VENV)/.ready-dev ## ruff, mypy, import-linter and render --check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CLI) render --check

bench: $(VENV)/.ready-dev ## the benchmarks, or some: ARGS='launcher scale check reports dry_start published inspection embedded builders'
	$(BIN)/python -m benchmarks $(ARGS)

dist: $(VENV)/.ready-dev ## build the wheel and the source archive into dist/
	$(BIN)/pyproject-build --outdir dist .

$(VENV)/.ready: pyproject.toml constraints.txt
	@echo "Setting up $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable . >&2
	@touch $@

$(VENV)/.ready-dev: $(VENV)/.ready
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]' >&2
	@touch $@
