# Sized for two cores. Every method but otp_paper runs its full default.
name: cpu
seeds: 5
network_rows: 10000
images: {seeds: 3, width: null, test_images: 1000, perceptual: true, dino_seeds: 1}
every_run: {}
tasks:
  bars: {otp_paper: {max_steps: 100}}
  topics: {otp_paper: {max_steps: 50}}
  poisson: {otp_paper: {max_steps: 1000}}
  chorales: {otp_paper: {max_steps: 200}}
  images: {otp_paper: {max_steps: 500}}
  network: {otp_paper: {max_steps: 300, learning_rate: 0.02}}
