# Every optimiser takes model.lr and model.weight_decay, unless its file gives its own.
# Only this one, with no further argument, keeps the fused step.
_target_: torch.optim.Adam
