# Each run takes seconds. This shows that everything works, and says nothing about the methods.
name: smoke
seeds: 1
transport: otp,otp_amortised,otp_paper
perplexity: null
network_rows: 300
images: {seeds: 1, width: 8, test_images: 8, perceptual: false, dino_seeds: 0}
every_run: {max_steps: 4}
tasks: {}
