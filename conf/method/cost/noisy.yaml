_target_: otpdag.core.costs.noisy_cost
_partial_: true
