# @package _global_
task: search
hydra: {run: {dir: .}}  # it has no run folder

# From here on, `make conf` copies the defaults of Config.
model_dir: null
input: null  # rows to score; or, for task=sample, real rows to turn the knobs on
output: null  # the file or folder to write; for task=check, a file of the candidates' rows
allow_import: false  # let a saved model import the classes of its own activation and network
history: null  # for a model of a log: the rows that came before the input
rows: null  # to sample, by default 1000; or to ask about, by default 20
force: false  # score rows that the model cannot judge, such as a log with no history
