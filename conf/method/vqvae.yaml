name: vqvae
