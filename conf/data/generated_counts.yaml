name: generated_counts
_target_: otpdag.data.series.generated_counts
seed: 0
