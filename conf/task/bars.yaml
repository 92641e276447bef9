# @package _global_
defaults:
  - override /data: bars10

task:
  name: bars
  _target_: otpdag.experiments.tasks.bars.Bars
