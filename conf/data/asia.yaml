name: asia
_target_: otpdag.data.networks.standard_network
_args_: [asia]
