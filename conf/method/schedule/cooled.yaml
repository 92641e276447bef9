_target_: otpdag.training.schedules.cooled
_partial_: true
