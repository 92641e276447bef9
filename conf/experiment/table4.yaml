# @package _global_
defaults:
  - override /task: images

experiment_name: table4
hydra:
  sweeper:
    params:
      seed: range(${budget.images.seeds})
      data: cifar10,mnist,svhn
      method: otp,otp_amortised,otp_paper,vqvae,vqvae_ema
