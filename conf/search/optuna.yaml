# @package _global_
# -m +search=optuna 'model.lr=interval(0.001,0.03)' maximises `objective` on validation rows. Needs the optuna extra.
defaults:
  - override /hydra/sweeper: optuna
hydra:
  sweeper: {direction: maximize, n_trials: 20, n_jobs: 1, max_failure_rate: 1.0, sampler: {seed: 0}}
