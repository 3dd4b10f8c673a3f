# @package _global_
task: score
hydra: {run: {dir: .}, output_subdir: null}  # it has no run folder
