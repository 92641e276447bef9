# @package _global_
defaults:
  - override /data: bars10

task:
  name: bars
