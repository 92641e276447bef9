# @package _global_
defaults:
  - override /data: bbc

task:
  name: topics
  _target_: otpdag.experiments.tasks.topics.Topics
  n_components: null
