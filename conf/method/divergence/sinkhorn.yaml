_target_: otpdag.core.divergences.debiased_sinkhorn
_partial_: true
