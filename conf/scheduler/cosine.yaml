_target_: torch.optim.lr_scheduler.CosineAnnealingLR
T_max: null  # the training's length
eta_min: 0.0
interval: epoch  # or step
