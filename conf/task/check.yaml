# @package _global_
task: check
