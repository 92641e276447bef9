name: jsb
_target_: otpdag.data.series.chorales
