name: g_and_k
_target_: otpdag.data.simulators.benchmark
_args_: [g_and_k]
