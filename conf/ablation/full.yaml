# @package _global_
ablation: the full method
