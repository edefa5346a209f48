"""Time tabdet and its peers in turns, on the same cores and at equal settings.

python benchmarks/speed.py [--only SECTION ...] [--repeats 3] [--scale 0.1] [--device cuda]

With a GPU as the device, tabdet races its own CPU path and the peers that run there.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from operator import truediv
from typing import Any, NamedTuple

import itself
import numpy as np
import serving
import text
from measuring import Row, Run, measure, show

import tabdet
from tabdet.verify import workloads
from tabdet.verify.workloads import Fit, Workload

OURS = "tabdet"
TEST_ROWS = 100_000
SINGLE_ROWS = 200
HOPELESS = 1.25  # A peer this much slower than another is not run again.


class Options(NamedTuple):
    repeats: int
    scale: float
    device: str
    peers: list[str] | None = None


def in_turns(calls: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Run]:
    """Each call's last result, median time and median memory."""
    runs: dict[str, list[Run]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            runs[name].append(measure(call))
        calls = _still_in_the_race(calls, runs)
    return _medians(runs)


def _still_in_the_race(calls: dict[str, Any], runs: dict[str, list[Run]]) -> dict[str, Any]:
    fastest = min(own[0].seconds for name, own in runs.items() if name != OURS)
    return {
        name: call
        for name, call in calls.items()
        if name == OURS or runs[name][0].seconds < HOPELESS * fastest
    }


def _medians(runs: dict[str, list[Run]]) -> dict[str, Run]:
    return {
        name: Run(own[-1].result, *map(statistics.median, list(zip(*own, strict=True))[1:]))
        for name, own in runs.items()
    }


def fit_in_turns(
    work: Workload, fits: dict[str, Fit], repeats: int, X: np.ndarray, y: np.ndarray
) -> tuple[dict[str, Run], dict[str, list[float]]]:
    """Each repeat draws the table anew. Also gives each model's errors on X, by draw."""
    runs: dict[str, list[Run]] = {name: [] for name in fits}
    errors: dict[str, list[float]] = {name: [] for name in fits}
    for draw in range(repeats):
        train = work.generate(work.rows, 2 + draw)
        for name, fit in fits.items():
            runs[name].append(run := measure(fit, *train))
            errors[name].append(work.error(y, work.predict(run.result, X)))
        fits = _still_in_the_race(fits, runs)
    return _medians(runs), errors


def race(work: Workload, fits: dict[str, Fit], repeats: int) -> Iterator[Row]:
    """Times are the peer's over tabdet's; error and memory are tabdet's over the peer's."""
    X, y, _ = work.generate(TEST_ROWS, 1)
    for fit in fits.values():  # Compile kernels and load libraries.
        work.predict(fit(*work.generate(1100, 0)), X[:100])
    fitted, errors = fit_in_turns(work, fits, repeats * (5 if work.rows < 10_000 else 1), X, y)

    def singly(model: Any) -> None:
        for row in X[:SINGLE_ROWS, None]:
            work.predict(model, row)

    models = {name: run.result for name, run in fitted.items()}
    bulk = in_turns({name: partial(work.predict, m, X) for name, m in models.items()}, 3)
    single = in_turns({name: partial(singly, model) for name, model in models.items()}, 5)
    for peer in [name for name in fits if name != OURS]:
        yield {
            "work": str(work),
            "peer": peer,
            "our fit, s": fitted[OURS].seconds,
            "fit": fitted[peer].seconds / fitted[OURS].seconds,
            "predict": bulk[peer].seconds / bulk[OURS].seconds,
            "one row": single[peer].seconds / single[OURS].seconds,
            "error": f"{statistics.fmean(map(truediv, errors[OURS], errors[peer])):.3f}",
            "draws": len(errors[peer]),
            "memory": fitted[OURS].megabytes / max(1, fitted[peer].megabytes),
            "our MB": round(fitted[OURS].megabytes),
        }


def races(works: list[Workload], ours: Any, peers: Any, options: Options) -> Iterator[Row]:
    for work in [work.scaled(options.scale) for work in works]:
        fits = {OURS: ours(work, options.device), **peers(work, options.device)}
        fits = {name: fit for name, fit in fits.items() if name in (OURS, *(options.peers or fits))}
        if options.device != "cpu":
            fits["tabdet on the CPU"] = ours(work)
        yield from race(work, fits, options.repeats)


def wide_predictions(options: Options) -> Iterator[Row]:
    """Few trees on many columns, where reading the columns is most of the work."""
    for work in [work.scaled(options.scale) for work in workloads.WIDE_PREDICTIONS]:
        fits = {OURS: workloads.our_forest(work, n_estimators=60)}
        fits |= workloads.peer_forests(work, n_estimators=60)
        fits.pop("LightGBM by rows", None)
        train, X = work.generate(work.rows, 0), work.generate(TEST_ROWS, 1)[0]
        calls = {name: partial(fit(*train).predict, X) for name, fit in fits.items()}
        calls[OURS]()  # Load the kernels.
        runs = in_turns(calls, 5 * options.repeats)
        ratios = {name: run.seconds / runs[OURS].seconds for name, run in runs.items()}
        yield {"work": str(work), "our prediction, ms": runs[OURS].seconds * 1000, **ratios}


def time_to_quality(options: Options) -> Iterator[Row]:
    """Both at their defaults: when each first has the peer's best loss on the validation rows."""
    from lightning.pytorch.callbacks import LambdaCallback
    from pytorch_tabnet import callbacks, tab_model

    for work in [work.scaled(options.scale) for work in workloads.DEFAULT_NETWORKS]:
        (X, y, _), valid = work.generate(work.rows, 0), work.generate(work.rows // 4, 1)[:2]
        ends: list[float] = []
        clock = callbacks.Callback()
        clock.on_epoch_end = lambda *_, ends=ends: ends.append(time.perf_counter())
        peer, start = tab_model.TabNetClassifier(device_name=options.device), time.perf_counter()
        with redirect_stdout(None):
            peer.fit(X, y, [valid], eval_metric=["logloss"], callbacks=[clock])
        losses = peer.history["val_0_logloss"]
        best, theirs = min(losses), ends[np.argmin(losses)] - start

        def stop_when_as_good(trainer: Any, module: Any, best: float = best) -> None:
            trainer.should_stop |= min(module.headline.values(), default=np.inf) <= best

        stop = LambdaCallback(on_train_epoch_end=stop_when_as_good)
        model = tabdet.TabNetClassifier(device=options.device, callbacks=[stop], verbose=0)
        model.set_params(max_epochs=1).fit(X[:500], y[:500])
        ours = measure(partial(model.set_params(max_epochs="auto").fit, X, y, eval_set=valid))
        yield {
            "work": str(work),
            "peer's best loss": best,
            "our loss": work.error(valid[1], model.predict_proba(valid[0])),
            "peer, s": theirs,
            "our time over the peer's": ours.seconds / theirs,
        }


SECTIONS: dict[str, Callable[[Options], Iterator[Row]]] = {
    "boost": partial(races, workloads.FORESTS, workloads.our_forest, workloads.peer_forests),
    "tabnet": partial(races, workloads.NETWORKS, workloads.our_network, workloads.peer_networks),
    "wide-predictions": wide_predictions,
    "defaults": time_to_quality,
    "exactness": itself.cost_of_exactness,
    "first-fit": itself.first_fits,
    "scaling": itself.scaling,
    "text": text.scaling,
    "serving": serving.from_files,
    "loops": itself.hot_loops,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the number of rows")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", nargs="+", help="by default, all that are installed")
    arguments = parser.parse_args()
    options = Options(arguments.repeats, arguments.scale, arguments.device, arguments.peers)
    warnings.simplefilter("ignore")
    for section in arguments.only:
        show(SECTIONS[section](options))


if __name__ == "__main__":
    main()
