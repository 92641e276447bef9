name: vqvae_ema
