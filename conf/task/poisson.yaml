# @package _global_
defaults:
  - override /data: paper_counts

task:
  name: poisson
  n_components: null
  stay_probability: null  # a number holds the chain fixed, as in the paper; null learns it
