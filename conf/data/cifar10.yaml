name: cifar10
_target_: otpdag.data.images.cifar10
