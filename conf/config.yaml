defaults:
  - _self_
  - data: null  # each task has its own default
  - task: bars
  - method: otp
  - budget: cpu
  - trainer: cpu
  - logger: console
  - ablation: null
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
model: null  # a saved model to apply or score, in place of training
results: results
experiment_name: sweep
ablation: null
verbose: null  # a progress bar while training; null: for a single run in a terminal

# null takes the budget's value, or else the method's default in src/otpdag/models/*/presets.py.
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

trainer:
  accelerator: cpu
  devices: 1
  num_nodes: 1
  precision: 32-true
  checkpoint_seconds: 30

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${results}/sweeps/${now:%Y%m%d-%H%M%S-%f}
    subdir: ""
  callbacks:
    progress:
      _target_: otpdag.experiments.progress.SweepProgress
  help:
    template: |
      otpdag: learn graphical models with hidden nodes by optimal transport.

      Tasks, and their methods:
        bars, topics        otp, otp_paper, batch_em, svi, batch_em_kmeans, svi_kmeans
        poisson, chorales   otp, otp_paper, batch_em, map
        images              otp, otp_paper, vqvae, vqvae_ema
        network             otp, otp_paper, batch_em

      Examples:
        otpdag task=topics data=bbc method=otp seed=0
        otpdag task=poisson data=file data.path=counts.csv task.n_components=3
        otpdag -m experiment=table1 budget=smoke && otpdag-report table1

      Groups (choose with group=option):

      $APP_CONFIG_GROUPS
      Keys of this command (change with key=value):

      $CONFIG
