"""Write four made-up tables of customers into the current folder, to try the command line on.

train.csv and holdout.csv have the target `churn`; unlabelled.parquet and new.csv do not.
"""

import duckdb
import numpy as np

random = np.random.default_rng(0)


def customers(n_rows: int) -> dict[str, np.ndarray]:
    months = random.integers(1, 72, n_rows)
    plan = np.digitize(months + random.normal(0, 20, n_rows), [30, 55])
    fee = np.round(75 - 15 * plan + random.normal(0, 12, n_rows), 2)
    calls = random.poisson(0.5 + fee.clip(0) / 50)
    risk = 0.7 * calls + (fee - 60) / 25 - months / 20 - (plan == 2)
    return {
        "months": months,
        "plan": np.array(["monthly", "yearly", "two years"])[plan],
        "fee": np.where(random.random(n_rows) < 0.05, np.nan, fee),
        "calls": calls,
        "churn": np.where(risk + random.logistic(size=n_rows) > 0, "yes", "no"),
    }


for path, n_rows, columns in [
    ("train.csv", 1000, "*"),
    ("holdout.csv", 1000, "*"),
    ("unlabelled.parquet", 5000, "* EXCLUDE churn"),
    ("new.csv", 20, "row_number() OVER () AS customer, * EXCLUDE churn"),
]:
    duckdb.register("customers", customers(n_rows))
    duckdb.sql(f"COPY (SELECT {columns} FROM customers) TO '{path}'")
    print(f"Wrote {path}")
