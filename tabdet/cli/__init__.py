"""The `tabdet` command. Only `fit`, `pretrain`, `cv` and `verify` import Lightning."""
