# Needs the tensorboard extra. View with: tensorboard --logdir RUN_OR_SWEEP_FOLDER
kind: null
_target_: lightning.pytorch.loggers.TensorBoardLogger
name: tensorboard
default_hp_metric: false
