# A `_partial_` callback is called with the run's task and estimator.
checkpoint:
  _target_: otpdag.fit.checkpoints.ModelCheckpoint
  dirpath: ${fit.folder}
  filename: ${fit.name}
  enable_version_counter: false
  train_time_interval: {_target_: datetime.timedelta, seconds: "${trainer.checkpoint_seconds}"}
last_checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  dirpath: ${fit.folder}
  filename: ${fit.name}
  enable_version_counter: false
  save_on_train_epoch_end: true
watcher:
  _target_: otpdag.app.watcher.Watcher
  _partial_: true
  fit: ${fit.name}
