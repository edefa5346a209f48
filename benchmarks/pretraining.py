"""Held-out error of a fine-tuned TabNet, over that of one trained from scratch on the same labels.

python benchmarks/pretraining.py FOLDER letter satimage magic [--labels 300] [--draws 5]

FOLDER is as for accuracy.py. The pretrainer sees all training rows. --labels 0 labels them all.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import error, load, split

import tabdet


def measure(kind: str, frame: pd.DataFrame, arguments: argparse.Namespace) -> dict[str, float]:
    X, y, X_test, y_test = split(frame, 0)
    running = {"verbose": 0, "n_jobs": arguments.threads}
    pretrainer, runs = tabdet.TabNetPretrainer(**running).fit(X), []
    for draw in range(arguments.draws):
        rows = np.random.RandomState(draw + 1).permutation(len(y))[: arguments.labels or None]
        models = {
            name: getattr(tabdet, "TabNet" + kind)(pretrainer=start, random_state=draw, **running)
            for name, start in (("from scratch", None), ("fine-tuned", pretrainer))
        }
        runs.append(
            {n: error(m.fit(X.iloc[rows], y[rows]), X_test, y_test) for n, m in models.items()}
        )
    errors = pd.DataFrame(runs)
    errors["ratio"] = errors["fine-tuned"] / errors["from scratch"]
    return {**np.exp(np.log(errors).mean()), "worst ratio": errors["ratio"].max()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--labels", type=int, default=300)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    rows = {name: measure(*load(arguments.folder, name), arguments) for name in arguments.sets}
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3f}".format))
    print(f"geometric mean ratio {np.exp(np.log(table['ratio']).mean()):.3f}")


if __name__ == "__main__":
    main()
