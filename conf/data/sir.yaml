name: sir
_target_: otpdag.data.simulators.benchmark
_args_: [sir]
