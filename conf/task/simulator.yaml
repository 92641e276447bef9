# @package _global_
defaults:
  - override /data: sir

task:
  name: simulator
  _target_: otpdag.app.tasks.simulator.Simulation
  _recursive_: false
  simulator:
    _target_: null  # your function(parameters, n, rng), or the class of your module; other keys are its arguments
  bounds: null  # {name: [low, high]}, for a function
  inputs: null  # for a design, the columns that are its conditions
  series: null  # true: the rows are the steps of one series
  robust: null  # true leaves out outliers, and writes outliers.csv; otherwise every row stays
  max_calls: null
  n_jobs: null  # processes that call the function
  n_rows: 500  # of built-in data
