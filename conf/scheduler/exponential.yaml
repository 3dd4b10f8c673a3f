# No class: the rate decays exponentially from model.lr to model.lr_end times that.
_target_: null
