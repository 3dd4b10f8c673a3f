# Weights & Biases. It is offline, and needs no account, unless `online` is true.

# From here on, `make conf` copies the defaults of LoggerSettings.
kind: wandb  # or csv, or none; a `_target_` beside it names any other Lightning logger
online: false
project: '${oc.env:WANDB_PROJECT,hhsae}'
entity: '${oc.env:WANDB_ENTITY,null}'
rows: false  # also send the maps, whose points are single rows
