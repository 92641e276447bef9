# One run on several GPUs or, without any, on several CPU processes.
accelerator: auto
devices: 2
