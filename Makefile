# Set-up and entry points. The Snakefile holds the workflow: pass it options with
#   make reproduce ARGS="kde_runtime --config scale=smoke"

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: verify reproduce full_paper_experiments_plots reference-papers test check setup

reproduce: $(READY)
	$(BIN)/snakemake $(ARGS)

full_paper_experiments_plots: reproduce

verify: $(READY)
	$(BIN)/flashkernels verify $(ARGS)

reference-papers: $(READY)
	$(BIN)/snakemake --config run=reference
	$(BIN)/snakemake --config run=reference-cpu

# The workers share the cores, so a thread that waits must not spin.
test: export OMP_WAIT_POLICY = passive
test: export OPENBLAS_NUM_THREADS = 1
test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[paper,peers,slurm,dev]'
ifeq ($(shell uname),Linux)
	$(BIN)/pip install --constraint constraints.txt --no-deps torchrec fbgemm-gpu-cpu
endif
	touch $@
