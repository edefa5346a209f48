"""Put trees on top of a pretrained TabNet encoder, and train both together with stock torch."""

import torch
from sklearn.datasets import make_friedman1

import tabdet

X, y = make_friedman1(4000, noise=0.5, random_state=0)
train, test = slice(3000), slice(3000, None)

pretrainer = tabdet.TabNetPretrainer(n_d=16, max_epochs=20, verbose=0).fit(X[train])
boosted = tabdet.BoostRegressor(
    n_estimators=30, max_leaf_nodes=8, n_members=1, n_pairs=0, verbose=0
)
boosted.fit(pretrainer.transform(X[train]), y[train])

encoder, forest = pretrainer.module_, tabdet.nn.SoftForest.from_forest(boosted.module_, 0.5)
X, y = torch.tensor(X), torch.tensor(y)


def error(trees, rows):
    return (trees(encoder.represent(X[rows]))[:, 0] - y[rows]).square().mean().sqrt()


print(f"test RMSE of boosted trees on the fixed encoder {error(boosted.module_, test):.2f}")
optimizer = torch.optim.Adam([*encoder.parameters(), *forest.parameters()], lr=0.003)
for _ in range(15):
    for batch in torch.arange(3000).split(100):
        optimizer.zero_grad()
        error(forest, batch).backward()
        optimizer.step()
print(f"test RMSE after training both {error(forest, test):.2f}")
