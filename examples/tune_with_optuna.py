"""Search settings with Optuna, which ends poor trials early through a Lightning callback."""

import warnings

import optuna
from lightning.pytorch import Callback, LightningModule, Trainer
from sklearn.datasets import make_friedman1
from sklearn.exceptions import ConvergenceWarning

import tabdet


class Pruning(Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.trial.report(trainer.callback_metrics["valid_rmse"].item(), trainer.global_step)
        if self.trial.should_prune():
            raise optuna.TrialPruned


def objective(trial: optuna.Trial) -> float:
    model = tabdet.BoostRegressor(
        learning_rate=trial.suggest_float("learning_rate", 0.02, 0.5, log=True),
        max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 2, 32, log=True),
        callbacks=[Pruning(trial)],
        **FIXED,
    )
    return model.fit(X, y).validation_scores_["rmse"]


warnings.simplefilter("ignore", ConvergenceWarning)  # Trials are kept short on purpose.
X, y = make_friedman1(600, noise=1, random_state=0)
# tabdet's own trials of "auto" settings come before the first round, where nothing can prune them.
FIXED = {"n_pairs": 0, "splitter": "best", "n_estimators": 40, "n_members": 1, "verbose": 0}
study = optuna.create_study(
    sampler=optuna.samplers.TPESampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
)
study.optimize(objective, n_trials=6)

best = tabdet.BoostRegressor(**study.best_params, **FIXED).fit(X, y)
assert best.validation_scores_["rmse"] == study.best_value  # The winner is repeated exactly.
for trial in study.trials:
    print(f"trial {trial.number}: {trial.state.name.lower()} after round {trial.last_step}")
print(f"best RMSE {study.best_value:.3f}")
