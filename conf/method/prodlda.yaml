# @package _global_
# ProdLDA (Srivastava and Sutton, 2017), a neural topic model.
method:
  name: prodlda
  _target_: otpdag.methods.ByName
  recipe: prodlda
task:
  perplexity: false  # ours is that of a mixture of topics, and ProdLDA is a product
