# @package _global_
experiment_name: ablation
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
      task: bars,topics,poisson,chorales,network
      ablation: full,no_push_forward,no_information,no_polish,random_start,random_no_push_forward
