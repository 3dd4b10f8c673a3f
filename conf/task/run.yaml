# @package _global_
task: run
