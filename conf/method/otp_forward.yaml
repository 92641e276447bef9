# For graphs: sample the whole graph, and minimise the transport cost to the data. It needs no backward map.
name: otp_forward
_target_: otpdag.methods.ByName
recipe: otp_forward
