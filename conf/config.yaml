# The main config: a choice from each group, and the settings of the stages. `--cfg job` prints the whole.
defaults:
  - schema
  - _self_
  - task: run
  - data: table
  - model: auto
  - model/activation: gated_top_k
  - optimizer: adam
  - scheduler: exponential
  - callbacks: none
  - trainer: auto
  - logger: wandb
  - synthesis: steered
  - ablation: full
  - override hydra/job_logging: none

hydra:
  output_subdir: null  # a run writes .hydra/ itself, at its end: Hydra would overwrite a finished run's at the start
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    subdir: ${job_folder:${hydra.job.override_dirname}}
  hydra_logging:
    loggers: {httpx: {level: WARNING}, httpx2: {level: WARNING}}  # else each request to the model hub is printed
  job:
    name: hhsae
    config:
      override_dirname:
        exclude_keys: [swept, threads]

# From here on, `make conf` copies the defaults of Config.
seed: 0
stages: [discovery, risk, report]
threads: null  # by default every core, or a parallel job's share
objective: null  # a sweeper's; by default val/auc, val/risk_auc or val/explained_variance
paper: null  # mimic or ieee: whose published figures the dashboard shows
probes:
  kinds: [linear]
  fit_on: [train]  # test_cv uses test labels, as the paper does
  max_rows: 60000  # of each split
discovery:
  cohort: null  # a condition on columns, such as "Age > 65"; by default the positives
  method: auto  # auto, which is cases; or the paper's leiden or spectral
  finder: null  # your own way to cluster the cases, as a `_target_`; by default a graph of neighbours
  n_modules: null  # how many kinds there are, if you know; spectral takes 5 otherwise
  min_share: 0.03  # of the cohort's training rows, in a module
  min_lift: null  # a module takes in rows this much likelier to be cases: 1.65, or the paper's 2
  examples: null  # a column that names the kind of a few cases; never a feature
  keep: null  # the folder of an earlier model, whose kinds keep their numbers and an analyst's names
  refits: 0  # measure stability by training again with this many other seeds, not by resampling
  max_rows: 200000  # that the kinds are found in
  resolution: 0.5  # leiden: the affinity that motifs of one module share
  enriched_only: true  # use only motifs that are stronger in the cohort than outside it
  membership: direction  # of the row's residual; or activation, summed over the module's motifs
  merge_above: 0.7  # join modules whose directions have a higher cosine; 1 never does
subtypes:
  cohort: null  # a condition on columns; by default the positives
  truth: null  # a column to score the kinds against; the model never sees it
  clusters: 3
  max_rows: 4000
  map: true  # draw the figure; the first time, its UMAP compiles for a minute or more
risk:
  n_atoms: 64  # the most that the risk reads; three quarters as many fresh ones join the dictionary
  k_atoms: null  # the most that one row may have
  steps: 3000  # fewer on small tables
  lr: 0.02
  l1: 0.0002  # keeps each atom to a few columns
  reconstruction: 0.3  # the weight of the autoencoder's own loss while it is tuned
  lessons: 150000  # mixed rows that the teacher labels; fewer on small or wide tables
  max_rows: 150000  # of each split; cases are kept first
  knots: 96  # of all the columns' curves together; 0 makes every curve a line
  network: true  # false is a control: all atoms start at random, and rebuild nothing
  increasing: []  # columns in which a higher value never lowers the risk
  decreasing: []  # and those in which it never raises it
report:
  map: false  # draw a map of single rows
  rows: true  # False leaves everything that shows single rows out of the report and the run folder
costs:
  miss: null  # what a case costs that is not flagged: a number, or a column of amounts
  alarm: null  # and what it costs to flag any other row
threshold: null  # the risk from which a row is flagged; by default the costs choose it
