# @package _global_
ablation: random start, no push-forward term
method: {init: random, eta: 0.0}
