_target_: otpdag.training.updates.adam
_partial_: true
