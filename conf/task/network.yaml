# @package _global_
defaults:
  - override /data: coin

task:
  name: network
  _target_: otpdag.experiments.tasks.network.Network
  n_rows: ${budget.network_rows}
