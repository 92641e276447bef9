# svi, initialised as otp is.
name: svi_kmeans
_target_: otpdag.methods.ByName
recipe: svi_kmeans
