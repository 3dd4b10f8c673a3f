# GPUs if there are any, else CPU processes. Set trainer.devices and trainer.nodes.
devices: 2
