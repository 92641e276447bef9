name: figure1
_target_: otpdag.data.networks.figure1
