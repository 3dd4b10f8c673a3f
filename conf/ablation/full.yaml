# @package _global_
ablation: full
