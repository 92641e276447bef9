_target_: otpdag.training.schedules.steady
_partial_: true
