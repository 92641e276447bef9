# @package _global_
defaults:
  - override /data: coin

task:
  name: network
  _target_: otpdag.app.tasks.network.NetworkTask
  n_rows: ${budget.network_rows}
  n_components: null  # the categories of the one hidden categorical node; null: as the graph says
  smoothing: null  # 0 is plain maximum likelihood
  robust: null  # true leaves out the rows that the graph cannot explain, and writes outliers.csv
  check: null  # true tests the graph against a file's rows, and writes check.png
  summary: null  # whether to write standard errors for a file; null: where that is quick
  query: null  # {node: NAME, given: {...}, do: {...}}
