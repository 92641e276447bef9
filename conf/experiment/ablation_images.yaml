# @package _global_
# Apart from the other tasks, since images have fewer seeds and their ε is always 0.
defaults:
  - override /task: images

experiment_name: ablation
task: {perceptual: false}
hydra:
  sweeper:
    params:
      seed: range(${budget.images.seeds})
      ablation: full,no_push_forward,no_polish,random_start
