# @package _global_
ablation: random start
method: {init: random}
