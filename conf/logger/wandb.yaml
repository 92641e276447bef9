name: wandb
_target_: pytorch_lightning.loggers.WandbLogger
project: otpdag
entity: null
mode: null  # online or offline; null follows WANDB_MODE
timeout: 30  # seconds to wait for the server
