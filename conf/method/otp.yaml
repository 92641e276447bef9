# Computes the backward map exactly, as an entropic coupling, and takes natural-gradient steps on a log-likelihood cost.
# Its divergence is a KL that favours using the hidden values equally.
name: otp
_target_: otpdag.methods.OTP
