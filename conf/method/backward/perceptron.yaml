_target_: otpdag.core.networks.perceptron
_partial_: true
