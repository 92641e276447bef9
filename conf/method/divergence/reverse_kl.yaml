_target_: otpdag.core.divergences.reverse_kl
_partial_: true
