# @package _global_
ablation: ε = 0
method: {epsilon: 0.0}
