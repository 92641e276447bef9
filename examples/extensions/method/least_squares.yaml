# A method, which is a choice of parts under a name of its own: method=least_squares
name: least_squares
_target_: otpdag.methods.AmortisedOTP
cost: squared_error
divergence: {_target_: my_code.energy_distance, _partial_: true}
backward: {_target_: otpdag.core.networks.perceptron, _partial_: true, hidden: [32, 32]}
