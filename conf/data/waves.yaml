name: waves
seed: 0
