name: diffusion
_target_: otpdag.data.simulators.benchmark
_args_: [diffusion]
