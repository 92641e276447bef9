_target_: otpdag.training.schedules.polished
_partial_: true
