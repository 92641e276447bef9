# @package _global_
# `make ladder` names the rungs.
experiment_name: ladder
budget: {tasks: null}  # otp_paper runs the paper's epochs
hydra:
  sweeper:
    params:
      seed: range(${budget.seeds})
