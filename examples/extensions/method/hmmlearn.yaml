# A baseline: method=hmmlearn
name: hmmlearn
_target_: otpdag.methods.Baseline
fit: {_target_: my_code.fit_hmmlearn, _partial_: true}
