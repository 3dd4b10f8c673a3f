# @package _global_
task: run

# From here on, `make conf` copies the defaults of Config.
allow_import: false  # let a saved model import the classes of its own activation and network
