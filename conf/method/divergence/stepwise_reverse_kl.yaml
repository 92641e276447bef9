_target_: otpdag.core.divergences.stepwise_reverse_kl
_partial_: true
