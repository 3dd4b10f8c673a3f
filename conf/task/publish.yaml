# @package _global_
task: publish
hydra: {run: {dir: .}}  # it has no run folder
