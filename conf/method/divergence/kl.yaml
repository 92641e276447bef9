_target_: otpdag.core.divergences.kl
_partial_: true
