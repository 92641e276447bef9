_target_: otpdag.core.costs.log_loss
_partial_: true
