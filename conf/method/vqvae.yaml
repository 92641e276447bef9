# VQ-VAE (van den Oord et al., 2017), with a codebook that is learned by gradient.
name: vqvae
_target_: otpdag.methods.ByName
recipe: vqvae
