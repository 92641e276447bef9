# @package _global_
defaults:
  - override /data: jsb

task:
  name: chorales
  _target_: otpdag.experiments.tasks.hmm.Chorales
  n_components: 16
