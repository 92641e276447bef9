_target_: otpdag.core.divergences.stepwise_kl
_partial_: true
