# Fine-tunes the encoder from `tabdet pretrain`, which also gives the architecture.
#   tabdet fit --config examples/configs/finetune.yaml
# Paths start from the current folder. examples/make_tables.py writes the tables.
model:
  class_path: TabNet
  init_args:
    pretrainer: encoder.tabdet
data:
  path: train.csv
  target: churn
output: churn.tabdet
