# @package _global_
defaults:
  - override /data: jsb

task:
  name: chorales
  n_components: 16
