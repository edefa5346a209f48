"""Pretrain and fine-tune with Lightning alone: a Trainer, a module and a DataModule."""

from lightning.pytorch.callbacks import EarlyStopping
from sklearn.datasets import load_breast_cancer

import tabdet

X, y = load_breast_cancer(return_X_y=True)

encoder = tabdet.PretrainModule(n_d=16)
tabdet.Trainer(max_epochs=30).fit(encoder, tabdet.TableDataModule(X[:450]))

module = tabdet.TabNetModule("classification", pretrained=encoder.fitted)
data = tabdet.TableDataModule(X[:150], y[:150], eval_set=(X[150:250], y[150:250]))
tabdet.Trainer(callbacks=[EarlyStopping("valid_loss", patience=10)]).fit(module, data)

model = module.to_estimator()  # a TabNetClassifier, which can predict, explain and be saved
print(f"fingerprint {model.fingerprint_}")
print(f"accuracy {model.score(X[450:], y[450:]):.3f}")
