name: toggle_switch
_target_: otpdag.data.simulators.benchmark
_args_: [toggle_switch]
