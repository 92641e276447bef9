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
  robust: null  # which outliers to leave out. null: those that would move an estimate; true: all; false: none
  max_calls: null
  n_jobs: null  # processes that call the function
  n_rows: 500  # of built-in data
