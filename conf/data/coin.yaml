name: coin
_target_: otpdag.data.networks.coin
