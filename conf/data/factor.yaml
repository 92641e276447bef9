name: factor
_target_: otpdag.data.networks.factor
