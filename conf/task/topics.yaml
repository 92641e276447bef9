# @package _global_
defaults:
  - override /data: bbc

task:
  name: topics
  n_components: null
