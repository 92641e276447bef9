# @package _global_
defaults:
  - override /data: coin

task:
  name: network
  n_rows: ${budget.network_rows}
