# @package _global_
defaults:
  - override /task: bars

experiment_name: uneven
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
      data: uneven
      method: otp,batch_em,svi,batch_em_kmeans,svi_kmeans
