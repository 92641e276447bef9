# A network as the backward map, under Adam, with the push-forward term at work to the last step.
name: otp_amortised
_target_: otpdag.methods.AmortisedOTP
