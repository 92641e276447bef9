name: svhn
_target_: otpdag.data.images.svhn
