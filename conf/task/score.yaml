# @package _global_
task: score
hydra: {run: {dir: .}}  # it has no run folder
