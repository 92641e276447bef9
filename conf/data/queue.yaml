name: queue
_target_: otpdag.data.simulators.benchmark
_args_: [queue]
