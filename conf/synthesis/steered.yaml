# The default way to make synthetic cases. The other files of this group hold what differs from this one.

# From here on, `make conf` copies the defaults of SynthesisSettings.
recipe: steered  # what task=sample uses: steered or paper
candidates: 4  # proposed for a row that is screened
moved_share: 0.2  # of a kind's rows that start as ordinary carriers; the rest mix its own
case_share: 0.6  # of the parents that are known cases, where carriers have labels
power: 2.0  # parents and candidates are drawn in proportion to their risk, to this power
conditions: []  # your own relations, as SQL that every row must meet
ignore: []  # relations to switch off: by name, by type, or `all`
repeats: true  # whether the rows that are added for training may repeat real cases
generators: [sampler, steered, duplicates, class_weights]
classes:
  sampler: hhsae_lightning.synthesis.generators.Sampler
  steered: hhsae_lightning.synthesis.generators.Steered
  screened: hhsae_lightning.synthesis.generators.Screened
  paper: hhsae_lightning.synthesis.generators.Literal
  duplicates: hhsae_lightning.synthesis.generators.Duplicates
  class_weights: hhsae_lightning.synthesis.generators.ClassWeights
  smote: hhsae_lightning.synthesis.baselines.Smote
  ctgan: hhsae_lightning.synthesis.baselines.Ctgan
  tvae: hhsae_lightning.synthesis.baselines.Tvae
  tabdiff: hhsae_lightning.synthesis.baselines.TabDiff
classifiers: [logistic, lightgbm]
rows: 20000
runs: 10
max_rows: 100000  # real rows of each split
budget_seconds: 180.0  # to fit CTGAN, TVAE or TabDiff; None trains them as published
negatives: 1000  # that those three see within a budget, beside all the positives
