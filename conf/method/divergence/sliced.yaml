_target_: otpdag.core.divergences.sliced_wasserstein
_partial_: true
