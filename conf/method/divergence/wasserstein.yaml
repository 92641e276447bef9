_target_: otpdag.core.divergences.wasserstein
_partial_: true
