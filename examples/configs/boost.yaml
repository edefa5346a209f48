# Boosted trees that stop early on a second file, and log their scores under logs/.
#   tabdet fit --config examples/configs/boost.yaml
# Paths start from the current folder. examples/make_tables.py writes the tables.
model:
  class_path: Boost
  init_args:
    stopping_metric: auc
    monotonic_cst: {calls: 1, months: -1}
data:
  path: train.csv
  valid_path: holdout.csv
  target: churn
trainer:
  logger:
    class_path: CSVLogger
    init_args: {save_dir: logs}
output: churn.tabdet
