# @package _global_
defaults:
  - override /data: cifar10

task:
  name: images
  _target_: otpdag.app.tasks.images.ImageTask
  n_codes: null
  width: ${budget.images.width}
  test_images: ${budget.images.test_images}  # null: all
  perceptual: ${budget.images.perceptual}  # whether to try LPIPS, rFID and FD-DINOv2
  dino_seeds: ${budget.images.dino_seeds}
  weights: null  # a folder with the AlexNet, VGG16 and Inception files, in place of their download
