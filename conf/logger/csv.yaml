name: csv
_target_: pytorch_lightning.loggers.CSVLogger
save_dir: ${fit.folder}
