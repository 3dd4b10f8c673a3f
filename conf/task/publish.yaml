# @package _global_
task: publish
hydra: {run: {dir: .}}  # it has no run folder

# From here on, `make conf` copies the defaults of Config.
runs: null
