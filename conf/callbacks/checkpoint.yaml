# Keeps the best epoch, for HHSAEModule.load_from_checkpoint. The later stages still use the last one.
checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  dirpath: ${hydra:runtime.output_dir}/checkpoints
  monitor: val/loss
  save_top_k: 1
