"""Find the inputs with the highest prediction, by following its gradient."""

import numpy as np
import torch

import tabdet


def true_yield(X):
    """Of a made-up reaction, by temperature, pressure and time."""
    return 100 * np.exp(-((((X - [180, 3, 40]) / [70, 2.5, 40]) ** 2).sum(1)))


random = np.random.default_rng(0)
low, high = np.array([100, 1, 10]), np.array([300, 6, 90])
X = random.uniform(low, high, (2000, 3))
y = true_yield(X) + random.normal(size=len(X))
model = tabdet.SoftForestRegressor(n_members=1, n_pairs=0, max_epochs=20, verbose=0).fit(X, y)

forest = model.module_.requires_grad_(False)  # numbers are encoded as they are
low, span = torch.tensor(low), torch.tensor(high - low)
shares = torch.tensor((X[:20] - low.numpy()) / span.numpy(), requires_grad=True)  # 20 starts
optimizer = torch.optim.Adam([shares], lr=0.02, maximize=True)
for _ in range(100):
    optimizer.zero_grad()
    forest(low + span * shares).sum().backward()
    optimizer.step()
    shares.data.clamp_(0, 1)  # Trees know nothing beyond the range of the data.

found = (low + span * shares).detach().numpy()
print(f"best inputs found: {found[model.predict(found).argmax()].round(1)}")
print(f"median true yield of the starts {np.median(true_yield(X[:20])):.1f}")
print(f"median true yield after the ascent {np.median(true_yield(found)):.1f}")
print(f"highest possible yield {true_yield(np.array([[180, 3, 40]]))[0]:.1f}")
