_target_: torch.optim.AdamW
weight_decay: 0.01  # decoupled, so it is not model.weight_decay
