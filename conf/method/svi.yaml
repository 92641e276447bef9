# Stochastic variational inference for topics (Hoffman et al., 2013).
name: svi
_target_: otpdag.methods.ByName
recipe: svi
