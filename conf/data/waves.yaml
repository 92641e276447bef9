name: waves
_target_: otpdag.data.images.waves
seed: 0
