_target_: otpdag.core.divergences.mmd
_partial_: true
