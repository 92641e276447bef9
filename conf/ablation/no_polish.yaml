# @package _global_
ablation: no polish
method: {polish: false}
