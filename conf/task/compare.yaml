# @package _global_
task: compare

# From here on, `make conf` copies the defaults of Config.
runs: null
