# @package _global_
task: publish
hydra: {run: {dir: .}, output_subdir: null}  # it has no run folder
