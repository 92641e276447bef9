# batch_em on topics, initialised as otp is.
name: batch_em_kmeans
_target_: otpdag.methods.ByName
recipe: batch_em_kmeans
