# @package _global_
task: sample
hydra: {run: {dir: .}}  # it has no run folder
