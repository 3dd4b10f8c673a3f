# @package _global_
task: sample
hydra: {run: {dir: .}, output_subdir: null}  # it has no run folder
