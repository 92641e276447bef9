BUDGET ?= cpu
JOBS ?= 2
LOGGER ?= console
RESULTS ?= results
PYTHON ?= python3
BIN := .venv/bin
, := ,

# Hydra's launchers do the scheduling: Slurm, or one process per GPU, or JOBS processes on the CPU.
ifdef SLURM
  LAUNCH := hydra/launcher=submitit_slurm $(if $(GPUS),trainer=gpu hydra.launcher.gpus_per_node=1 hydra.launcher.array_parallelism=$(GPUS)) hydra.launcher.timeout_min=1440
else ifdef GPUS
  LAUNCH := trainer=gpu hydra/launcher=joblib hydra.launcher.n_jobs=$(GPUS)
else ifneq ($(JOBS),1)
  LAUNCH := hydra/launcher=joblib hydra.launcher.n_jobs=$(JOBS)
endif

sweep = $(BIN)/otpdag -m budget=$(BUDGET) logger=$(LOGGER) results=$(RESULTS) $(LAUNCH) $(1) $(ARGS) || failed=1;
graph = $(BIN)/otpdag experiment=graphs results=$(RESULTS) $(1)
# A failed run is shown in its table, and then fails the command.
report = $(BIN)/otpdag-report $@ --results $(RESULTS) --budget $(BUDGET) || failed=1; \
  $(if $(filter wandb,$(LOGGER)),$(BIN)/python scripts/dashboard.py $@ --results $(RESULTS) --budget $(BUDGET);) exit $${failed:-0}

TABLES := table1 table2 table3 table4 uneven earthquakes networks
FIGURES := figure1 figure2 figure3 figure4 figure5
.PHONY: help setup test lint all $(TABLES) $(FIGURES) ablation ladder transport theorem bench report verify reference dashboard check-install

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z].*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile
	@echo "Options: BUDGET=smoke|cpu|paper JOBS=2 GPUS=4 SLURM=1 LOGGER=wandb RESULTS=folder ARGS='seed=0 method=otp'"

setup: .venv/installed ## install everything that the tables need into .venv

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[topics,images,bif,wandb,tensorboard,slurm,dev]'
	$(BIN)/pip install --quiet --no-deps octis  # its pins do not install on current Python
	touch $@

test: setup ## run the tests
	$(BIN)/pytest -q -n 2

lint: setup ## run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

all: ## every table and figure, going on past failures
	$(MAKE) --keep-going $(TABLES) $(FIGURES) theorem report

table1: ## Table 1: recovery of bars
table2: ## Table 2: topics of real corpora
table3: ## Table 3: Poisson rates
table4: ## Table 4: image reconstructions, with their figures
uneven: ## recovery of topics that are not bars, with uneven weights
earthquakes: ## Poisson rates of a real series
networks: ## general graphs with hidden nodes
$(TABLES): setup
	$(call sweep,experiment=$@) $(report)

figure1: setup ## Figure 1: a graph, its noise and its backward maps
	$(call graph,task=network data=figure1)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

figure2: setup ## Figure 2: the graphs of the three applications
	$(call graph,task=bars)
	$(call graph,task=poisson data=generated_counts)
	$(call graph,task=images data=waves)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

figure3: setup ## Figure 3 and the supplement's Figure 2: topic grids
	$(call sweep,experiment=table1 data=bars10$(,)bars30 seed=0) $(report)

figure4: setup ## Figure 4: topics as training proceeds
	$(call sweep,experiment=table1 data=bars10 seed=0) $(report)

figure5: setup ## Figure 5: the segmentation, and the chorales against K
	$(call sweep,experiment=table3 task.stay_probability=0.95 seed=0) $(call sweep,experiment=figure5) $(report)

ablation: setup ## what each part of otp adds
	$(call sweep,experiment=ablation) $(call sweep,experiment=ablation task=bars data=bars30) \
	$(call sweep,experiment=ablation_images) $(report)

# $(1): a task; $(2): its repairs, in order.
ladder = $(call sweep,experiment=ladder $(1) method=otp_paper) $(call sweep,experiment=ladder $(1) method=rung method.last=$(2)) \
  $(call sweep,experiment=ladder $(1) method=otp_amortised method.divergence=wasserstein$(,)sinkhorn$(,)sliced$(,)mmd$(,)kl)
BARS_REPAIRS := reader,steps,no_draw,mixing,likelihood,constraint
POISSON_REPAIRS := steps,reader,likelihood,no_draw,constraint,cooling

ladder: setup ## from otp_paper to otp_amortised, one repair a row
	$(call ladder,task=bars,$(BARS_REPAIRS)) $(call ladder,task=poisson task.stay_probability=0.95,$(POISSON_REPAIRS)) $(report)

transport: setup ## otp_amortised with and without its push-forward term
	$(call sweep,experiment=transport task=bars data=bars10$(,)bars_uneven) \
	$(call sweep,experiment=transport task=poisson task.stay_probability=0.95$(,)null) \
	$(call sweep,experiment=transport task=topics$(,)chorales$(,)network) \
	$(call sweep,experiment=transport task=images task.perceptual=false seed=0) $(report)

theorem: setup ## Theorem 1, by our objective on small graphs
	$(BIN)/python -m otpdag.experiments.theorem --results $(RESULTS)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

bench: setup ## otp beside its peers; ARGS names comparisons (see scripts/bench/__main__.py)
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m scripts.bench --results $(RESULTS) --budget $(BUDGET) $(ARGS) || failed=1; $(report)

report: setup ## one HTML page of whatever records exist
	$(BIN)/otpdag-report html --results $(RESULTS)

verify: setup ## compare your records with results/reference
	$(BIN)/otpdag-report verify --results $(RESULTS)

reference: setup ## for maintainers: make your records the reference, and render it
	rm -rf results/reference && mkdir -p results/reference && cp -r $(RESULTS)/records results/reference/
	rm -rf results/reference/records/sweep
	$(BIN)/otpdag-report figure1 figure2 theorem verdicts --results results/reference >/dev/null
	$(BIN)/otpdag-report $(TABLES) figure3 figure4 figure5 ablation ladder transport bench --results results/reference --budget cpu >/dev/null
	sed -i -e '/<!-- verdicts -->/,/<!-- .verdicts -->/{//!d}' docs/reproduction.md
	tail -n +2 results/reference/tables/verdicts.md | sed -i '/<!-- verdicts -->/r /dev/stdin' docs/reproduction.md

dashboard: setup ## save a W&B workspace with a section per table
	$(BIN)/python scripts/dashboard.py $(ARGS)

check-install: ## install from a wheel and from git, with no extras, and make Table 1
	PYTHON=$(PYTHON) scripts/check_install.sh
