_target_: torch.optim.lr_scheduler.ReduceLROnPlateau
monitor: val/loss
factor: 0.5
patience: 2  # epochs
