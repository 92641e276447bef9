name: mnist
_target_: otpdag.data.images.mnist
