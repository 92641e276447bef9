name: generated_counts
seed: 0
