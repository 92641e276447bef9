# @package _global_
# One step of the paper's recipe: enough to record a model's graph and backward maps for Figures 1 and 2.
defaults:
  - override /method: otp_paper
  - override /budget: smoke

experiment_name: graphs
method: {max_steps: 1}
