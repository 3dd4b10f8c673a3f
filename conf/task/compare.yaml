# @package _global_
task: compare
