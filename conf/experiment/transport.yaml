# @package _global_
# otp_amortised with and without its push-forward term. `make transport` names the tasks.
defaults:
  - override /method: otp_amortised

experiment_name: transport
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
      method.eta: null,0.0
