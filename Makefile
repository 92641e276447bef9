BUDGET ?= cpu
JOBS ?= 2
LOGGER ?= console
RESULTS ?= results
PYTHON ?= python3
CORES ?= 4
MEMORY ?= 16
LOWEST ?= .venv/lowest
BIN := .venv/bin
, := ,

# Tiny steps leave a GPU idle, so four runs share one. Images fill it, and Figure 5b is of times. $(1): a sweep.
per_gpu = $(or $(PER_GPU),$(if $(filter task=images experiment=table4 experiment=ablation_images experiment=figure5,$(1)),1,4))

# Hydra's launchers do the scheduling: Slurm, or processes on GPUS cards, or JOBS processes on the CPU.
ifdef SLURM
  launch = hydra/launcher=submitit_slurm $(if $(GPUS),trainer=gpu hydra.launcher.gpus_per_node=1 hydra.launcher.array_parallelism=$(GPUS)) \
    hydra.launcher.cpus_per_task=$(CORES) hydra.launcher.mem_gb=$(MEMORY) hydra.launcher.timeout_min=1440 hydra.launcher.max_num_timeout=30
else ifdef GPUS
  launch = trainer=gpu trainer.max_gpus=$(GPUS) trainer.runs_per_gpu=$(per_gpu) hydra/launcher=joblib hydra.launcher.n_jobs=$(shell expr $(GPUS) \* $(per_gpu))
else ifneq ($(JOBS),1)
  launch = hydra/launcher=joblib hydra.launcher.n_jobs=$(JOBS)
endif

sweep = $(BIN)/otpdag -m budget=$(BUDGET) logger=$(LOGGER) results=$(RESULTS) $(launch) $(1) $(ARGS) || failed=1;

# At the default budget, a table first runs the paper's methods at the paper's length, on the cells that two cores can
# afford. ARGS that choose methods, data or a task's settings choose the cells instead.
PAPER_table1 := method=otp_paper,batch_em,svi data=bars10 seed=0,1
PAPER_table2 := method=otp_paper,batch_em,svi data=bbc seed=0
PAPER_table3 := method=otp_paper seed=0,1,2,3,4
PAPER_figure5 := method=otp_paper seed=0
PAPER_earthquakes := method=otp_paper seed=0,1,2
PAPER_networks := method=otp_paper data=coin
at_length = $(if $(and $(filter cpu,$(BUDGET)),$(PAPER_$(1))),$(if $(filter method=% data=% task.%,$(ARGS)),,experiment=$(1) budget=paper $(PAPER_$(1)) $(2)))
# The sweeps of experiment $(1), narrowed by $(2). Each is one word, with | for its spaces.
planned = $(subst $() ,|,$(strip $(call at_length,$(1),$(2)))) $(subst $() ,|,$(strip experiment=$(1) $(2)))
# Say what the sweeps $(1) will run, and run them.
sweeps = $(BIN)/python -m scripts.plan --results $(RESULTS) --jobs $(or $(GPUS),$(JOBS)) \
  $(foreach words,$(1),budget=$(BUDGET) $(subst |, ,$(words)) $(ARGS) +); $(foreach words,$(1),$(call sweep,$(subst |, ,$(words))))
graph = $(BIN)/otpdag experiment=graphs results=$(RESULTS) $(1)
# A failed run is shown in its table, and then fails the command.
report = $(BIN)/otpdag-report $@ --results $(RESULTS) --budget $(BUDGET) || failed=1; \
  $(if $(filter wandb,$(LOGGER)),$(BIN)/python scripts/dashboard.py $@ --results $(RESULTS) --budget $(BUDGET) $(filter logger.%,$(ARGS));) exit $${failed:-0}

TABLES := table1 table2 table3 table4 uneven earthquakes networks
FIGURES := figure1 figure2 figure3 figure4 figure5
.PHONY: help setup test lint docs all $(TABLES) $(FIGURES) ablation ladder transport presence mixture theorem versus programs bench unseen curved simulators settings classics report verify reference dashboard gpu-check check-slurm check-install check-lowest

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z].*## / {printf "  %-14s %s\n", $$1, $$2}' Makefile
	@echo "Options: BUDGET=smoke|cpu|paper JOBS=2 GPUS=4 PER_GPU=4 SLURM=1 CORES=4 MEMORY=16 LOGGER=wandb PINNED=1"
	@echo "         RESULTS=folder ARGS='seed=0 method=otp'"

setup: .venv/installed ## install every extra but the peers of bench and simulators into .venv

# Each other target installs only what it needs. PINNED=1 takes the versions behind the reference results.
INSTALL := $(BIN)/pip install --quiet $(if $(PINNED),--constraint constraints.txt)
EXTRAS := topics images encoder bif wandb tensorboard slurm pyro docs dev
NEEDED := .venv/with-core $(addprefix .venv/with-,$(filter wandb tensorboard,$(LOGGER)) $(if $(SLURM),slurm))

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.[$(subst $() ,$(,),$(EXTRAS))]'
	$(INSTALL) --no-deps octis  # its pins do not install on current Python
	touch $@ $(addprefix .venv/with-,core $(EXTRAS))

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.$(if $(filter-out core,$*),[$*])'
	$(if $(filter topics,$*),$(INSTALL) --no-deps octis)
	touch $@

table2 ablation transport presence gpu-check: .venv/with-topics
table4 gpu-check: .venv/with-images
networks gpu-check: .venv/with-bif
dashboard: .venv/with-wandb

test: setup ## run the tests
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: setup ## run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/with-docs .venv/with-pyro ## build the manual as a site, in site/; a warning is an error
	rm -rf site docs/generated
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . site
	@echo "Open site/index.html"

all: ## every table and figure, going on past failures
	$(MAKE) --keep-going $(TABLES) $(FIGURES) mixture theorem report

table1: ## Table 1: recovery of bars
table2: ## Table 2: topics of real corpora
table3: ## Table 3: Poisson rates
table4: ## Table 4: image reconstructions, with their figures
uneven: ## recovery of topics that are not bars, with uneven weights
earthquakes: ## Poisson rates of a real series
networks: ## general graphs with hidden nodes
$(TABLES): $(NEEDED)
	@$(call sweeps,$(call planned,$@)) $(report)

figure1: $(NEEDED) ## Figure 1: a graph, its noise and its backward maps
	$(call graph,task=network data=figure1)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

figure2: $(NEEDED) ## Figure 2: the graphs of the three applications
	$(call graph,task=bars)
	$(call graph,task=poisson data=generated_counts)
	$(call graph,task=images data=waves)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

figure3: $(NEEDED) ## Figure 3 and the supplement's Figure 2: topic grids
	@$(call sweeps,$(call planned,table1,data=bars10 seed=0) experiment=table1|data=bars30|seed=0) $(report)

figure4: $(NEEDED) ## Figure 4: topics as training proceeds
	@$(call sweeps,$(call planned,table1,data=bars10 seed=0)) $(report)

figure5: $(NEEDED) ## Figure 5: the segmentation, and the chorales against K
	@$(call sweeps,$(call planned,table3,task.stay_probability=0.95) $(call planned,figure5)) $(report)

ablation: $(NEEDED) ## what each part of otp adds
	$(call sweep,experiment=ablation) $(call sweep,experiment=ablation task=bars data=bars30) \
	$(call sweep,experiment=ablation_images) $(report)

# $(1): a task; $(2): its repairs, in order.
ladder = $(call sweep,experiment=ladder $(1) method=otp_paper) $(call sweep,experiment=ladder $(1) method=rung method.last=$(2)) \
  $(call sweep,experiment=ladder $(1) method=otp_amortised method.divergence=wasserstein$(,)sinkhorn$(,)sliced$(,)mmd$(,)kl)
BARS_REPAIRS := reader,steps,no_draw,mixing,likelihood,constraint
POISSON_REPAIRS := steps,reader,likelihood,no_draw,constraint,cooling

ladder: $(NEEDED) ## from otp_paper to otp_amortised, one repair a row
	$(call ladder,task=bars,$(BARS_REPAIRS)) $(call ladder,task=poisson task.stay_probability=0.95,$(POISSON_REPAIRS)) $(report)

transport: $(NEEDED) ## otp_amortised with and without its push-forward term
	$(call sweep,experiment=transport task=bars data=bars10$(,)bars_uneven) \
	$(call sweep,experiment=transport task=poisson task.stay_probability=0.95$(,)null) \
	$(call sweep,experiment=transport task=topics$(,)chorales$(,)network) \
	$(call sweep,experiment=transport task=images task.perceptual=false seed=0) $(report)

presence: $(NEEDED) ## why otp_paper leads on BBC News: η = 0, binarised baselines, and a background
	$(call sweep,experiment=presence) \
	$(call sweep,experiment=presence method=otp_amortised method.background=0.6 task.binarised=null) \
	$(call sweep,experiment=presence budget=paper method=otp_paper method.eta=0 task.binarised=null) $(report)

mixture: $(NEEDED) ## a mixture of Gaussians under wrong variances or weights, against EM
	$(BIN)/python -m scripts.mixture --results $(RESULTS) --budget $(BUDGET) || failed=1; $(report)

versus: $(NEEDED) .venv/with-pyro ## the paper's objective against the ELBO and Trace_MMD, on Pyro programs
	$(BIN)/python -m scripts.versus --results $(RESULTS) --budget $(BUDGET) $(ARGS) || failed=1; $(report)

programs: $(NEEDED) .venv/with-pyro .venv/with-dev ## the gallery of Pyro programs; ARGS names some
	$(BIN)/python -m examples.programs --pictures $(RESULTS)/programs $(ARGS)

theorem: $(NEEDED) ## Theorem 1, by our objective on small graphs
	$(BIN)/python -m scripts.theorem --results $(RESULTS)
	$(BIN)/otpdag-report $@ --results $(RESULTS)

bench: $(NEEDED) .venv/with-topics .venv/with-bench .venv/with-encoder ## otp beside its peers; ARGS names comparisons (see scripts/bench/__main__.py)
	$(BIN)/python -m scripts.bench --results $(RESULTS) --budget $(BUDGET) $(ARGS) || failed=1; $(report)

simulators: .venv/with-simulators ## SimulatorModel beside pyABC and sbi, with outliers, and its calibration
classics: ## maximum likelihoods on classic data sets, beside the published ones
settings: .venv/with-simulators ## SimulatorModel on one run, a design or a series, beside pyABC and sbi
unseen: .venv/with-bench ## the defaults on random HMMs, mixtures and corpora, against their truths
curved: .venv/with-bench ## graphs with curved mechanisms, beside Pyro and importance-weighted EM
simulators settings unseen curved classics: $(NEEDED)
	$(BIN)/python -m scripts.bench --suite $@ --results $(RESULTS) --budget $(BUDGET) $(ARGS) || failed=1; $(report)

report: $(NEEDED) ## one HTML page of whatever records exist
	$(BIN)/otpdag-report html --results $(RESULTS)

verify: $(NEEDED) ## compare your records with results/reference
	$(BIN)/otpdag-report verify --results $(RESULTS)

reference: $(NEEDED) ## for maintainers: make your records the reference, and render it
	rm -rf results/reference && mkdir -p results/reference && cp -r $(RESULTS)/records results/reference/
	rm -rf results/reference/records/sweep
	$(BIN)/otpdag-report figure1 figure2 theorem verdicts --results results/reference >/dev/null
	$(BIN)/otpdag-report $(TABLES) figure3 figure4 figure5 ablation ladder transport presence mixture versus bench unseen curved simulators settings classics --results results/reference --budget cpu >/dev/null
	$(BIN)/python -m scripts.bench --draw-only --results results/reference >/dev/null
	$(BIN)/python examples/one_run.py $$OTPDAG_DATA/series results/reference/figures >/dev/null
	sed -i -e '/<!-- verdicts -->/,/<!-- .verdicts -->/{//!d}' docs/verdicts.md
	sed -e 1d -e '/^## /,$$d' results/reference/tables/verdicts.md | sed -i '/<!-- verdicts -->/r /dev/stdin' docs/verdicts.md

dashboard: $(NEEDED) ## save a W&B view of each experiment that has records
	$(BIN)/python scripts/dashboard.py --results $(RESULTS) $(ARGS)

gpu-check: $(NEEDED) ## run every task briefly on each GPU, compare with the CPU, and estimate BUDGET=paper
	$(BIN)/python -m scripts.gpu_check $(ARGS)

check-slurm: $(NEEDED) .venv/with-slurm ## start a private Slurm here, and check that a requeued run resumes to the unbroken result
	$(BIN)/python -m scripts.check_slurm

check-install: ## install from a wheel and from git, with no extras, and make Table 1
	PYTHON=$(PYTHON) scripts/check_install.sh

check-lowest: ## install the lowest versions that pyproject.toml allows into LOWEST, and run the quick tests
	PYTHON=$(PYTHON) scripts/check_lowest.sh $(LOWEST)
