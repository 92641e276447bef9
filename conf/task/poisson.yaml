# @package _global_
defaults:
  - override /data: paper_counts

task:
  name: poisson
  _target_: otpdag.experiments.tasks.hmm.PoissonSeries
  n_components: null
  stay_probability: null  # a number holds the chain fixed, as in the paper; null learns it
