"""Whether TabNet's masks find the columns that matter, on the tasks Syn1 to Syn6 of its paper.

python benchmarks/feature_selection.py [--seeds 3] [--settings '{"lambda_sparse": 0.1}']
"""

import argparse
import json

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import tabdet

N_ROWS, N_COLUMNS, SWITCH = 10_000, 11, 10
# Each rule has its columns and its log odds.
PRODUCT = [0, 1], lambda x: x[0] * x[1]
SPHERE = [2, 3, 4, 5], lambda x: (x[2:6] ** 2).sum(0) - 4
ADDITIVE = [6, 7, 8, 9], lambda x: abs(x[7]) + x[8] + np.exp(-x[9]) - 10 * np.sin(x[6] / 5) - 2.4
# With two rules, the sign of the last column chooses. The number is the paper's AUC.
TASKS = {
    "Syn1": ([PRODUCT], 0.682),
    "Syn2": ([SPHERE], 0.892),
    "Syn3": ([ADDITIVE], 0.897),
    "Syn4": ([PRODUCT, SPHERE], 0.776),
    "Syn5": ([PRODUCT, ADDITIVE], 0.789),
    "Syn6": ([SPHERE, ADDITIVE], 0.878),
}


def generate(rules: list, n_rows: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """X, y, the true chance of y, and for each cell whether it matters."""
    X = random.standard_normal((n_rows, N_COLUMNS))
    chosen = (X[:, SWITCH] >= 0) * (len(rules) - 1)
    log_odds, matters = np.zeros(n_rows), np.zeros(X.shape, bool)
    for index, (columns, rule) in enumerate(rules):
        log_odds[chosen == index] = rule(X[chosen == index].T)
        matters[np.ix_(chosen == index, columns)] = True
    matters[:, SWITCH] = len(rules) > 1
    chance = 1 / (1 + np.exp(log_odds))
    return X, random.random(n_rows) < chance, chance, matters


def measure(rules: list, seed: int, settings: dict) -> dict[str, float]:
    random = np.random.default_rng(seed)
    X, y, _, _ = generate(rules, N_ROWS, random)
    model = tabdet.TabNetClassifier(verbose=0, **settings).fit(X, y)
    X, y, chance, matters = generate(rules, 10 * N_ROWS, random)
    # Every row needs the switch, if only to choose its masks, so it is left out here.
    shares, matters = model.explain(X)[:, :SWITCH], matters[:, :SWITCH]
    ranks = (-shares).argsort(1).argsort(1)
    return {
        "AUC": roc_auc_score(y, model.predict_proba(X)[:, 1]),
        "Bayes limit": roc_auc_score(y, chance),
        "attention on true columns": np.mean((shares * matters).sum(1) / shares.sum(1)),
        "true among top columns": matters[ranks < matters.sum(1, keepdims=True)].mean(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--settings", type=json.loads, default={})
    arguments = parser.parse_args()
    rows = {}
    for name in arguments.tasks:
        rules, published = TASKS[name]
        runs = [measure(rules, seed, arguments.settings) for seed in range(arguments.seeds)]
        rows[name] = {"paper's AUC": published, **pd.DataFrame(runs).mean()}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
