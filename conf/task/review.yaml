# @package _global_
task: review
hydra: {run: {dir: .}}  # it has no run folder
