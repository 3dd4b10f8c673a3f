# A CUDA GPU, or an error. The other values are those of auto.yaml.
accelerator: gpu
