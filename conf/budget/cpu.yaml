# Sized for two cores. Every method runs its full default but otp_paper, of which only the time of a step means anything.
name: cpu
seeds: 5
network_rows: 10000
images: {seeds: 3, width: null, test_images: 1000, perceptual: true, dino_seeds: 1}
every_run: {}
tasks:
  bars: {otp_paper: {max_steps: 20}}
  topics: {otp_paper: {max_steps: 20}}
  poisson: {otp_paper: {max_steps: 200}}
  chorales: {otp_paper: {max_steps: 100}}
  images: {otp_paper: {max_steps: 20}}
  network: {otp_paper: {max_steps: 50}}
