"""Picks the command, and turns a user's mistake into a short message and an exit status."""

from __future__ import annotations

import argparse
import errno
import os
import stat
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import tabdet
from tabdet.files.notices import say

# name: (module, summary)
COMMANDS = {
    "fit": ("training", "Train a model on a table, and save it."),
    "pretrain": ("training", "Train a TabNet encoder on a table without labels, and save it."),
    "cv": ("training", "Cross-validate a model on a table."),
    "test": ("prediction", "Score a saved model on a table that has the target."),
    "predict": ("prediction", "Write a saved model's prediction for each row of a table."),
    "export": ("exporting", "Write a saved model as an ONNX file, which runs without torch."),
    "inspect": ("inspection", "Show what is in a model file, or why two models differ."),
    "verify": ("verifying", "Check that this machine trains the reference models bit for bit."),
}
_EXAMPLE = """example:
  tabdet fit --model Boost --data.path train.csv --data.target churn --output churn.tabdet
  tabdet predict churn.tabdet new.csv --output out.csv

`tabdet COMMAND --help` lists a command's options."""
# The library's messages name Python's arguments.
_IN_OPTIONS = {
    " of X": "",
    " categorical_features to": " --model.categorical_features to",
    "Drop or convert it, or list": "Leave it out with --data.ignore, or list",
    "Replace those with NaN": "Pass those as --data.missing",
    "an eval_set or": "--data.valid_path or",
    " validation_fraction=None": " --model.validation_fraction null",
    "that X lacks": "that the table lacks",
    "sample_weight": "--data.weight",
    "In eval_set 'valid'": "In --data.valid_path",
}
_MISTAKES = ValueError, OSError, FloatingPointError, MemoryError


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    command = _parser().parse_args(arguments[:1] or ["--help"]).command
    module, _ = COMMANDS[command]
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            if module == "training":
                import_module("tabdet.training")  # It imports Lightning without side effects.
            status = getattr(import_module(f"tabdet.cli.{module}"), command)(arguments[1:])
            sys.stdout.flush()
        except KeyboardInterrupt:
            print("\ntabdet: interrupted.", file=sys.stderr)
            return 130
        except _MISTAKES as error:
            if _is_of_a_closed_pipe(error):  # The reader, such as `head`, has seen enough.
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 141
            _say("error", str(error) or "there is not enough memory.")
            return 1
    return status or 0


def run() -> None:
    """The entry point. Output is UTF-8 with plain line ends, whatever the platform."""
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace", newline="\n")  # type: ignore[union-attr]
    sys.exit(main())


def _parser() -> argparse.ArgumentParser:
    """Knows only the commands' names, so `tabdet --help` waits for no import."""
    summaries = "\n".join(f"  {name:10}{summary}" for name, (_, summary) in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="tabdet",
        usage="tabdet COMMAND [options]",
        description=f"{tabdet.__doc__}\n\ncommands:\n{summaries}",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "command", choices=list(COMMANDS), metavar="COMMAND", help=argparse.SUPPRESS
    )
    parser.add_argument("--version", action="version", version=f"tabdet {tabdet.__version__}")
    return parser


def _is_of_a_closed_pipe(error: Exception) -> bool:
    """Windows says only "Invalid argument", and names no file."""
    if isinstance(error, OSError) and error.args[:1] == (errno.EINVAL,) and not error.filename:
        return stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    return isinstance(error, BrokenPipeError)


def _show_warning(
    message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any
) -> None:
    if not issubclass(category, DeprecationWarning | FutureWarning):
        _say("warning", str(message))


def _say(kind: str, message: str) -> None:
    for python, option in _IN_OPTIONS.items():
        message = message.replace(python, option)
    say(f"{kind}: {message}")
