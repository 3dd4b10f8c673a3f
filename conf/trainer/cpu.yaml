# Never a GPU, for training or for the baseline generators. The other values are those of auto.yaml.
accelerator: cpu
