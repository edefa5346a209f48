"""Pretrain and fine-tune with Lightning alone: a Trainer, a module and a DataModule."""

import torch
from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_breast_cancer

import tabdet

X, y = load_breast_cancer(return_X_y=True)

encoder = tabdet.PretrainModule(n_d=16)
tabdet.Trainer(max_epochs=30).fit(encoder, tabdet.TableDataModule(X[:450]))

module = tabdet.TabNetModule("classification", pretrained=encoder.fitted)
data = tabdet.TableDataModule(X[:150], y[:150], eval_set=(X[150:250], y[150:250]))
tabdet.Trainer(callbacks=[EarlyStopping("valid_loss", patience=10)]).fit(module, data)

network = module.fitted.module  # an nn.Module from rows to the log odds of class 1
with torch.no_grad():
    predicted = network(torch.from_numpy(X[450:]))[:, 0] > 0
print(f"fingerprint {module.fitted.fingerprint}")
print(f"accuracy {(predicted.numpy() == y[450:]).mean():.3f}")
