"""A loss that couples rows: forecasts of items whose sales must also add up by store.

Customers swap one item for another at random, so items are noisy while a store's total is not.
A penalty on that total keeps the trees from chasing the swaps.
"""

import numpy as np
import torch

import tabdet

N_ITEMS = 20


def generate(n_stores: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    store = np.repeat(np.arange(n_stores), N_ITEMS)
    footfall, price = rng.normal(size=(n_stores, 3))[store], rng.normal(size=(len(store), 3))
    swaps = rng.normal(size=(n_stores, N_ITEMS)) * 10
    swaps -= swaps.mean(1, keepdims=True)
    sales = 50 + 3 * np.sin(2 * footfall).sum(1) - price[:, 0] + swaps.ravel()
    return np.hstack([footfall, price]), sales, store


def item_and_store_error(raw: torch.Tensor, y: torch.Tensor, groups: torch.Tensor) -> torch.Tensor:
    """`groups` numbers the stores from 0. Each row carries its share of its store's error."""
    miss = raw - y
    store_miss = miss.new_zeros(int(groups.max()) + 1).index_add(0, groups, miss)
    return miss**2 + store_miss[groups] ** 2 / N_ITEMS


X, sales, store = generate(500, seed=0)
X_new, sales_new, _ = generate(500, seed=1)
settings = {"n_members": 1, "learning_rate": 0.2, "max_leaf_nodes": 15, "n_pairs": 0, "verbose": 0}
for name, loss in (("items alone", "squared_error"), ("items and stores", item_and_store_error)):
    model = tabdet.BoostRegressor(loss=loss, **settings).fit(X, sales, groups=store)
    miss = (model.predict(X_new) - sales_new).reshape(-1, N_ITEMS)
    print(f"{name:17} RMSE by item {miss.std():.2f}, by store {miss.sum(1).std():.2f}")
