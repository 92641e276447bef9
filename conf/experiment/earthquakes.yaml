# @package _global_
defaults:
  - override /task: poisson

experiment_name: earthquakes
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
      data: earthquakes
      method: otp,otp_amortised,otp_paper,map,batch_em
