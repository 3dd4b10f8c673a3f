# @package _global_
task: inspect
hydra: {run: {dir: .}}  # it has no run folder
