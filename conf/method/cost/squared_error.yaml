_target_: otpdag.core.costs.squared_error
_partial_: true
