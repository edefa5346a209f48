"""The public LightningModules: the one adapter, bound to each family."""

from __future__ import annotations

from tabdet.blend.learner import BLEND
from tabdet.learning.family import Family
from tabdet.soft.learner import SOFT_FOREST
from tabdet.tabnet.learner import PRETRAINING, TABNET
from tabdet.training.adapter import LearnerModule
from tabdet.trees.learner import BOOST


class BoostModule(LearnerModule, family=BOOST):
    """Boosted trees as a LightningModule.

    A step is one boosting round of every member, and an epoch is ten rounds.

    Train it with `tabdet.Trainer` and a `TableDataModule`. Every fit starts afresh. Afterwards,
    `to_estimator()` gives a model to predict with and save.

    Parameters
    ----------
    task : {"classification", "regression", "ranking", "survival"}
        What to learn. It must be given.
    pretrained : None
        Only for `TabNetModule`.
    warm_start : object, default=None
        The `fitted` of an earlier module of this kind, to continue training.
    **settings
        The parameters of the task's estimator, such as `BoostClassifier`, except those that say how
        a fit runs. Those belong to the `Trainer`.

    Attributes
    ----------
    fitted : object
        The result of the fit, for `warm_start` or `pretrained`. `fitted.module` is the plain
        `torch.nn.Module`.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> module = tabdet.BoostModule("classification", n_members=1)
    >>> tabdet.Trainer(max_steps=20).fit(module, datamodule=tabdet.TableDataModule(X, y))
    >>> module.to_estimator().predict_proba(X).shape
    (178, 3)
    """


class SoftForestModule(LearnerModule, family=SOFT_FOREST):
    """Differentiable trees as a LightningModule.

    It first boosts a small forest. A step is then one batch for every member.

    Train it with `tabdet.Trainer` and a `TableDataModule`. Every fit starts afresh. Afterwards,
    `to_estimator()` gives a model to predict with and save.

    Parameters
    ----------
    task : {"classification", "regression"}
        What to learn. It must be given.
    pretrained : None
        Only for `TabNetModule`.
    warm_start : object, default=None
        The `fitted` of an earlier module of this kind, to continue training.
    **settings
        The parameters of `SoftForestClassifier` or `SoftForestRegressor`, except those that say how
        a fit runs. Those belong to the `Trainer`.

    Attributes
    ----------
    fitted : object
        The result of the fit, for `warm_start` or `pretrained`. `fitted.module` is the plain
        `torch.nn.Module`.
    """


class TabNetModule(LearnerModule, family=TABNET):
    """TabNet as a LightningModule.

    A step is one batch for every member.

    Train it with `tabdet.Trainer` and a `TableDataModule`. Every fit starts afresh. Afterwards,
    `to_estimator()` gives a model to predict with and save.

    Parameters
    ----------
    task : {"classification", "regression", "multitask"}
        What to learn. It must be given.
    pretrained : object, default=None
        The `fitted` of a `PretrainModule`, to fine-tune. It replaces the estimator's `pretrainer`.
    warm_start : object, default=None
        The `fitted` of an earlier module of this kind, to continue training.
    **settings
        The parameters of the task's estimator, such as `TabNetClassifier`, except those that say
        how a fit runs. Those belong to the `Trainer`.

    Attributes
    ----------
    fitted : object
        The result of the fit, for `warm_start` or `pretrained`. `fitted.module` is the plain
        `torch.nn.Module`.
    """


class BlendModule(LearnerModule, family=BLEND):
    """A blend as a LightningModule.

    It first trains the candidates. A step then adds one share of weight to one of them.

    Train it with `tabdet.Trainer` and a `TableDataModule`. Every fit starts afresh. Afterwards,
    `to_estimator()` gives a model to predict with and save.

    Parameters
    ----------
    task : {"classification", "regression"}
        What to learn. It must be given.
    pretrained : None
        Only for `TabNetModule`.
    warm_start : object, default=None
        The `fitted` of an earlier module of this kind, to continue training.
    **settings
        The parameters of `BlendClassifier` or `BlendRegressor`, except those that say how a fit
        runs. Those belong to the `Trainer`.

    Attributes
    ----------
    fitted : object
        The result of the fit, for `warm_start` or `pretrained`. `fitted.module` is the plain
        `torch.nn.Module`.
    """


class PretrainModule(LearnerModule, family=PRETRAINING):
    """TabNet's pretraining as a LightningModule.

    It learns to restore rows in which some cells were blanked or swapped for another row's.

    Train it with `tabdet.Trainer` and a `TableDataModule`. Every fit starts afresh. Afterwards,
    `to_estimator()` gives a model to predict with and save.

    Parameters
    ----------
    task : None
        Pretraining has no task.
    pretrained : None
        Only for `TabNetModule`.
    warm_start : object, default=None
        The `fitted` of an earlier module of this kind, to continue training.
    **settings
        The parameters of `TabNetPretrainer`, except those that say how a fit runs. Those belong to
        the `Trainer`.

    Attributes
    ----------
    fitted : object
        The result of the fit, for `warm_start` or `pretrained`. `fitted.module` is the plain
        `torch.nn.Module`.
    """


def module_for(family: Family) -> type[LearnerModule]:
    for known in LearnerModule.__subclasses__():
        if known._family is family:
            return known
    return type(f"{family.name}Module", (LearnerModule,), {}, family=family)
