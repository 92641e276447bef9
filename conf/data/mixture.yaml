name: mixture
_target_: otpdag.data.networks.mixture
