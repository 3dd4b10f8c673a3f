# @package _global_
task: export
hydra: {run: {dir: .}}  # it has no run folder
