defaults:
  - _self_
  - data: null  # each task has its own default
  - method: otp  # before the task, which may choose another
  - task: bars
  - method/backward: null
  - method/cost: null
  - method/divergence: null
  - method/update: null
  - method/schedule: null
  - budget: cpu
  - trainer: cpu
  - logger: console
  - callbacks: default
  - ablation: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
model: null  # a saved model to apply or score, in place of training
rescore: false  # whether to score finished runs again, from their saved models
results: results
experiment_name: sweep
ablation: null
verbose: null  # a progress bar while training; null: for a single run in a terminal

# null takes the budget's value, or else the method's default in src/otpdag/*/recipes.py.
method:
  max_steps: null
  epochs: null
  batch_size: null
  learning_rate: null
  eta: null
  epsilon: null
  tau: null
  n_init: null
  init: null
  polish: null
  reading: null
  background: null
  backward: null
  cost: null
  divergence: null
  update: null
  schedule: null

trainer:
  _target_: pytorch_lightning.Trainer
  accelerator: cpu
  devices: 1
  num_nodes: 1
  max_gpus: null  # one-GPU runs keep to the first N visible cards; null: to all of them. `make GPUS=N` sets it
  runs_per_gpu: 1  # how many one-GPU runs may share a card; `make GPUS=N` sets it
  precision: 32-true
  checkpoint_seconds: 30
  log_every_n_steps: null  # with a logger; null: 100 times a fit
  val_check_interval: null  # in steps, with a logger; null: five times a fit

# The runner fills these in for each fit.
fit: {folder: null, name: null}

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${results}/sweeps/${now:%Y%m%d-%H%M%S-%f}
    subdir: ""
  callbacks:
    progress:
      _target_: otpdag.app.progress.SweepProgress
  help:
    template: |
      otpdag: learn graphical models with hidden nodes by optimal transport.

      Every task takes otp, otp_amortised and otp_paper, and these baselines:
        bars, topics        batch_em, svi, prodlda, batch_em_kmeans, svi_kmeans
        poisson, chorales   batch_em, map
        images              vqvae, vqvae_ema
        network, hmm        batch_em
      task=simulator takes otp alone, and task=program otp_amortised and svi.

      Examples:
        otpdag task=topics data=bbc method=otp seed=0
        otpdag task=bars method=otp_amortised method/divergence=mmd logger=csv
        otpdag task=poisson data=file data.path=counts.csv task.n_components=3
        otpdag -m experiment=table1 budget=smoke && otpdag-report table1

      Groups (choose with group=option):

      $APP_CONFIG_GROUPS
      Keys of this command (change with key=value):

      $CONFIG
