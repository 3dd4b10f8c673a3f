# Defaults live in the settings classes (see tasks/config.py). `--cfg job` prints them all.
defaults:
  - schema
  - _self_
  - task: run
  - data: table
  - model: auto
  - model/activation: gated_top_k
  - optimizer: adam
  - scheduler: exponential
  - callbacks: none
  - trainer: auto
  - logger: wandb
  - synthesis: steered
  - ablation: full
  - override hydra/job_logging: none

hydra:
  output_subdir: null  # a run writes .hydra/ itself, at its end: Hydra would overwrite a finished run's at the start
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    subdir: ${job_folder:${hydra.job.override_dirname}}
  job:
    name: hhsae
    config:
      override_dirname:
        exclude_keys: [swept, threads]
