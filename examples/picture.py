"""Draw the README's picture into picture.png: intervals from trees, and a TabNet's masks."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import tabdet
from tabdet import plots

random = np.random.default_rng(0)
left, right = plt.figure(figsize=(12, 3.6), layout="constrained").subfigures(1, 2)

x = pd.DataFrame({"x": random.uniform(0, 10, 5000)})
y = (3 * np.sin(x["x"]) + x["x"] + random.normal(size=5000) * (0.2 + x["x"] / 6)).rename("y")
trees = tabdet.BoostRegressor(min_samples_leaf=50, verbose=0).fit(x[:4000], y[:4000])
plots.intervals(trees, x[4000:], y[4000:], along=x["x"][4000:], ax=left.subplots())
left.suptitle("Boosted trees learn where they are unsure")

X = pd.DataFrame(random.normal(size=(4100, 6)), columns=["switch", "a", "b", "c", "d", "e"])
y = np.where(X["switch"] < 0, X["a"], X["b"] ** 2)
network = tabdet.TabNetRegressor(n_members=1, max_epochs=30, verbose=0).fit(X[:4000], y[:4000])
plots.masks(network, X[4000:].sort_values("switch"), ax=right.subplots(1, 3, sharey=True))
right.suptitle("TabNet finds that y follows a where switch < 0, and b elsewhere")

plt.savefig("picture.png", dpi=110)
