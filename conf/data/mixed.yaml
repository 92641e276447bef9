name: mixed
_target_: otpdag.data.networks.mixed
