_target_: otpdag.training.schedules.map_first
_partial_: true
