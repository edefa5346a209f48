# A TabNet encoder, from rows without labels.
#   tabdet pretrain --config examples/configs/pretrain.yaml
# Paths start from the current folder. examples/make_tables.py writes the tables.
model:
  n_d: 32
  max_epochs: 30
data:
  path: unlabelled.parquet
output: encoder.tabdet
