"""Charts of a model's training, columns and uncertainty."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tabdet.plots._date_axis import label_dates, with_dates_read
from tabdet.plots._style import BLUE, COLOURS, GREY, ORANGE, shortened
from tabdet.table.columns import count_rows, named_column
from tabdet.table.labels import of_both_flags


def learning_curves(model: Any, score: str = "loss", *, ax: Axes | None = None) -> Axes:
    """Plot a score after each round or epoch, on the training and validation rows.

    Parameters
    ----------
    model : estimator
        Any fitted tabdet estimator.
    score : str, default="loss"
        A score that `history_` holds, such as "auc" for "valid_auc".
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import tabdet
    >>> from sklearn.datasets import load_diabetes
    >>> model = tabdet.BoostRegressor(n_members=1).fit(*load_diabetes(return_X_y=True))
    >>> tabdet.plots.learning_curves(model).figure.savefig("curves.png")
    """
    curves = {
        name.removesuffix(f"_{score}"): values
        for name, values in model.history_.items()
        if name.endswith(f"_{score}") and not name.endswith((f"_log_{score}", f"_balanced_{score}"))
    }
    if not curves:
        raise ValueError(f"history_ has no score {score!r}, only {', '.join(model.history_)}.")
    ax = _axes(ax, 6, 3.6)
    for number, (name, values) in enumerate(curves.items()):
        colour = GREY if name == "train" else COLOURS[(number - 1) % len(COLOURS)]
        marker = "o" if len(values) == 1 else ""
        ax.plot(np.arange(len(values)) + 1, values, color=colour, label=name, marker=marker)
    everything = np.concatenate(list(curves.values()))
    if not model._result.origin["warm_start"]:
        along_the_axis: Any = {"transform": ax.get_xaxis_transform(), "label": "kept by a member"}
        heights = [0.02] * len(model.n_iter_)
        ax.scatter(model.n_iter_, heights, 80, "#333333", marker="|", **along_the_axis)
    if everything.min() > 0 and everything.max() > 30 * everything.min():
        ax.set_yscale("log")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    unit = "epoch" if "max_epochs" in model.settings_ else "round"
    ax.set_xlabel("step" if hasattr(model, "leaderboard_") else unit)
    ax.set_ylabel(score.replace("_", " "))
    ax.legend(frameon=False)
    return ax


def importances(model: Any, top: int = 15, *, ax: Axes | None = None) -> Axes:
    """Plot the most important columns as bars, by `feature_importances_`.

    Parameters
    ----------
    model : estimator
        Any fitted tabdet estimator.
    top : int, default=15
        The most columns to show.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    shares, names = model.feature_importances_, _names(model)
    order = np.argsort(-shares, kind="stable")[:top]
    ax = _axes(ax, 6, 1 + 0.25 * len(order))
    bars = ax.barh(np.arange(len(order)), shares[order], color=BLUE, tick_label=names[order])
    ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    measure = "attention" if hasattr(model, "masks") else "the splits' gain"
    ax.set_xlabel(f"share of {'importance' if hasattr(model, 'leaderboard_') else measure}")
    ax.set_ylim(len(order) - 0.4, -0.6)
    ax.margins(x=0.12)
    ax.tick_params(left=False)
    return ax


def masks(model: Any, X: Any, top: int = 20, *, ax: Any = None) -> np.ndarray:
    """Plot which columns a TabNet looks at for each row, at each step and overall.

    Parameters
    ----------
    model : estimator
        A fitted TabNet estimator or pretrainer.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The rows to show, in their order.
    top : int, default=20
        The most columns to show. They are those that get most attention.
    ax : sequence of matplotlib Axes, default=None
        Where to draw: one for each step, and one more. None makes a new figure.

    Returns
    -------
    ndarray of matplotlib Axes
        The axes that were drawn on.
    """
    if not hasattr(model, "masks"):
        raise ValueError(f"A {type(model).__name__} has no masks. They belong to TabNet.")
    steps, overall = model.masks(X), model.explain(X)
    shown = np.sort(np.argsort(-overall.mean(0), kind="stable")[:top])
    panels = {f"step {n + 1}": steps[:, n] for n in range(steps.shape[1])} | {"overall": overall}
    if ax is None:
        size = 1.8 + 2.6 * len(panels), 1.4 + 0.22 * len(shown)
        ax = pyplot.subplots(1, len(panels), figsize=size, sharey=True, layout="constrained")[1]
    axes = np.ravel(ax)
    if len(axes) != len(panels):
        raise ValueError(f"ax must hold {len(panels)} axes: one for each step, and one more.")
    highest = np.quantile(steps[..., shown].max(2), 0.95)
    style = {"cmap": "Blues", "aspect": "auto", "interpolation": "nearest"}
    for own, (title, shares) in zip(axes, panels.items(), strict=True):
        image = own.imshow(shares[:, shown].T, vmin=0, vmax=highest, **style)
        own.set(title=title, xlabel="row", yticks=range(len(shown)))
        own.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        own.tick_params(left=False, labelleft=own is axes[0])
    axes[0].set_yticklabels(_names(model)[shown])
    axes[0].figure.colorbar(
        image, ax=axes, label="share of attention", format=PercentFormatter(1), pad=0.02
    )
    return axes


def intervals(
    model: Any,
    X: Any,
    y: Any = None,
    coverage: float = 0.9,
    *,
    along: Any = None,
    target: int = 0,
    offset: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a regressor's predictions and intervals, with the true targets if they are given.

    Parameters
    ----------
    model : estimator
        A fitted tabdet regressor.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Rows with the columns that `fit` had.
    y : array-like, default=None
        The true targets. Those outside their interval are marked.
    coverage : float in (0, 1), default=0.9
        The share of true targets that the intervals should hold.
    along : array-like of shape (n_rows,), default=None
        Each row's place on the horizontal axis, such as its date. None orders the rows by their
        predictions.
    target : int, default=0
        Which of several targets to show.
    offset : float or array-like, default=None
        Added to each row's raw score, as in `fit`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not hasattr(model, "predict_interval"):
        raise ValueError(f"A {type(model).__name__} has no intervals. They belong to regressors.")
    if isinstance(along, str):
        raise ValueError(named_column("along", along))
    ends = model.predict_interval(X, coverage, offset=offset)
    low, high = ends.reshape(len(ends), -1, 2)[:, target].T
    predicted = model.predict(X, offset=offset).reshape(len(ends), -1)[:, target]
    x = predicted.argsort().argsort() if along is None else np.asarray(along)
    if x.shape != predicted.shape:
        raise ValueError(f"along must have a value for each of the {len(ends)} rows.")
    x = with_dates_read(x)
    order, ax = np.argsort(x), _axes(ax, 6.4, 4)
    band = {"color": BLUE, "alpha": 0.2, "linewidth": 0, "label": f"{100 * coverage:g}% interval"}
    ax.fill_between(x[order], low[order], high[order], **band)  # type: ignore[arg-type]
    ax.plot(x[order], predicted[order], color=BLUE, label="prediction")
    size = np.clip(5000 / len(x), 2, 14)
    if y is not None:
        truth = _truth(model, X, y)[:, target]
        inside = (low <= truth) & (truth <= high)
        outside = (truth < low) | (high < truth)
        for rows, colour, name in ((inside, "#333333", "inside"), (outside, ORANGE, "outside")):
            label = f"{name} ({rows[inside | outside].mean():.0%})"
            ax.scatter(x[rows], truth[rows], size, colour, linewidths=0, label=label, zorder=1.5)
    if x.dtype.kind == "M":
        label_dates(ax, getattr(getattr(along, "dtype", None), "tz", None))
    ax.set_xlabel("rows, by prediction" if along is None else getattr(along, "name", None) or "")
    ax.set_ylabel(getattr(y, "name", None) or "target")
    above: Any = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 4, "borderaxespad": 0}
    marker = (25 / size) ** 0.5
    ax.legend(frameon=False, handlelength=1.2, columnspacing=1.2, markerscale=marker, **above)
    return ax


def survival_curves(
    model: Any, X: Any, labels: Any = None, *, offset: Any = None, ax: Axes | None = None
) -> Axes:
    """Plot the predicted survival curve of each row, or the mean curve of each group.

    Parameters
    ----------
    model : BoostSurvival
        A fitted survival model.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Rows with the columns that `fit` had.
    labels : array-like of shape (n_rows,), default=None
        A label for each row. The rows of each label then share one mean curve.
    offset : float or array-like, default=None
        Added to each row's raw score, as in `fit`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not hasattr(model, "predict_survival"):
        raise ValueError(f"A {type(model).__name__} has no curves. They belong to BoostSurvival.")
    baseline = model._result.baseline
    steps = baseline.times.numpy()
    times = np.unique([0, *steps[:: 1 + len(steps) // 300], steps[-1], baseline.follow_up])
    curves, has_labels = model.predict_survival(X, times, offset=offset), labels is not None
    given = np.asarray(labels) if has_labels else np.arange(len(curves))
    if given.shape != curves.shape[:1]:
        raise ValueError(f"labels must have a value for each of the {len(curves)} rows.")
    names, codes = np.unique(
        given.astype(str) if given.dtype == object else given, return_inverse=True
    )
    ax, is_few = _axes(ax, 6, 3.8), len(names) <= len(COLOURS)
    for code, name in enumerate(names):
        style: Any = {"color": COLOURS[code]} if is_few else {"color": BLUE, "alpha": 0.25}
        label = _escaped(str(name)) if has_labels else f"row {name}"
        ax.step(times, curves[codes == code].mean(0), where="post", label=label, **style)
    ax.set(xlabel="time", ylabel="chance of no event yet", ylim=(0, 1.02))
    ax.margins(x=0)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if is_few:
        ax.legend(frameon=False, title=getattr(labels, "name", None))
    return ax


def calibration(model: Any, X: Any, y: Any, *, offset: Any = None, ax: Axes | None = None) -> Axes:
    """Plot predicted against observed frequency, to check probabilities or intervals.

    For a regressor it shows the coverage of the intervals. For a classifier it shows the positive
    class of two, or else the likeliest class. The bars are two standard errors.

    Parameters
    ----------
    model : estimator
        A fitted tabdet classifier or regressor.
    X : array-like or DataFrame of shape (n_rows, n_columns)
        Rows that played no part in the fit.
    y : array-like
        The true targets, in the form that `fit` takes.
    offset : float or array-like, default=None
        Added to each row's raw score, as in `fit`.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib Axes
        The axes that were drawn on.
    """
    if not ((fitted := model._target).is_regression or fitted.has_classes):
        raise ValueError("This plot is for regressors and classifiers.")
    truth = _truth(model, X, y)
    known = list(enumerate(~np.isnan(truth.T)))
    if fitted.is_regression:
        levels = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
        ends = model.predict_quantiles(X, [*(1 - levels) / 2, *(1 + levels) / 2], offset=offset)
        low, high = np.split(ends.reshape(*truth.shape, -1), 2, 2)
        inside = (low <= truth[..., None]) & (truth[..., None] <= high)
        curves = [(levels, inside[rows, at].mean(0), rows.sum()) for at, rows in known]
        names = "coverage that was asked for", "share of targets inside the interval"
    else:
        probabilities = model.predict_proba(X, offset=offset)
        tasks = probabilities if fitted.tasks else [probabilities]
        tasks = list(map(of_both_flags, probabilities.T)) if fitted.is_multilabel else tasks
        curves = [_reliability(tasks[at][rows], truth[rows, at]) for at, rows in known]
        names = "predicted probability", "observed frequency"
    ax = _axes(ax, 4.4, 4.4)
    ax.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="ideal")
    style: Any = {"fmt": "o-", "markersize": 4, "elinewidth": 0.8}
    for number, (claimed, observed, n_rows) in enumerate(curves):
        bars = 2 * np.sqrt(claimed * (1 - claimed) / n_rows)
        label = f"target {number}" if len(curves) > 1 else "model"
        colour = COLOURS[number % len(COLOURS)]
        ax.errorbar(claimed, observed, bars, color=colour, label=label, **style)
    ax.set(xlabel=names[0], ylabel=names[1], xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="upper left")
    return ax


def _reliability(probabilities: np.ndarray, labels: np.ndarray) -> tuple[Any, Any, Any]:
    """Mean predicted probability, observed frequency and row count, in up to ten bins."""
    claims = np.ones(len(labels), int) if probabilities.shape[1] == 2 else probabilities.argmax(1)
    chances, hits = probabilities[np.arange(len(labels)), claims], labels == claims
    # Halfway between equal-width and equal-count bins, as probabilities often crowd at one end.
    place = (chances + np.searchsorted(np.sort(chances), chances) / len(chances)) / 2
    numbers = (place * np.clip(len(labels) // 40, 2, 10)).astype(int)
    groups = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
    return tuple(np.array([(chances[g].mean(), hits[g].mean(), len(g)) for g in groups]).T)


def _truth(model: Any, X: Any, y: Any) -> np.ndarray:
    return model._target.encode(y, count_rows(X), None)


def _names(model: Any) -> np.ndarray:
    numbered = [f"column {n}" for n in range(model.n_features_in_)]
    names = getattr(model, "feature_names_in_", numbered)
    return np.array(list(map(_escaped, names)))


def _escaped(name: str) -> str:
    """Shortened, and with $ escaped so that matplotlib does not parse it as maths."""
    return shortened(name).replace("$", r"\$")


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    ax = ax or pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
