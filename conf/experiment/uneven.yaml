# @package _global_
defaults:
  - override /task: bars

experiment_name: uneven
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
      data: uneven,bars_uneven
      method: otp,otp_amortised,batch_em,svi,batch_em_kmeans,svi_kmeans
