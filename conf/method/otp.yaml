# The entropic coupling itself, a log-likelihood cost, KL to even use, and natural steps.
name: otp
_target_: otpdag.methods.OTP
