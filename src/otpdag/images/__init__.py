"""Discrete representations of images: autoencoders whose latents are quantised to a codebook."""
