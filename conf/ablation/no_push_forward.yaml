# @package _global_
ablation: no push-forward term
method: {eta: 0.0}
