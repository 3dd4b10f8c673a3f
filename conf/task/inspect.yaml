# @package _global_
task: inspect
hydra: {run: {dir: .}, output_subdir: null}  # it has no run folder
