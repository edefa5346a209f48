"""The `LightningCLI` behind `fit`, `pretrain` and `cv`."""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import yaml
from jsonargparse import Namespace
from jsonargparse.typing import Path_fr
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from tabdet.cli import families
from tabdet.cli.options import add_data_options
from tabdet.cli.parsing import Parser, described, listing
from tabdet.files.options import DataOptions
from tabdet.internals import WithoutInstantiators
from tabdet.settings import CHECKPOINT_INTERVAL
from tabdet.training.trainer import DEFAULTS

_DEFAULTS = DEFAULTS | {"accelerator": "auto"}  # as for estimators
_MAIN_TRAINER_OPTIONS = {
    "--trainer.accelerator": "auto, cpu or gpu, with the same model on each; or mps.",
    "--trainer.devices": "Worker processes on this machine, or GPUs.",
    "--trainer.num_nodes": "The number of machines.",
    "--trainer.n_jobs": "Threads for each worker; -1 is all cores.",
    "--trainer.checkpoint_dir": "A folder from which the same command resumes after a crash.",
    "--trainer.checkpoint_interval": f"Seconds between saves; by default {CHECKPOINT_INTERVAL:g}.",
    "--trainer.logger": "A Lightning logger, such as CSVLogger, with --trainer.logger.save_dir.",
    "--trainer.callbacks+": "Adds a Lightning callback, such as EarlyStopping.",
    "--trainer.enable_progress_bar": "true or false. By default there is one in a terminal.",
}
_USAGE = {
    "fit": "--model FAMILY --data.path FILE --data.target COLUMN --output FILE [options]",
    "pretrain": "--data.path FILE --output FILE [options]",
    "cv": "--model FAMILY --data.path FILE --data.target COLUMN [options]",
}


class _LightningParser(Parser, LightningArgumentParser):
    unlisted = ("trainer", "model", "print_")

    def parse_path(self, path: Any, *args: Any, **kwargs: Any) -> Namespace:
        """jsonargparse would take the system's encoding, which on Windows is not UTF-8."""
        if not os.path.isfile(path) or (content := Path(path).read_bytes()).isascii():
            return super().parse_path(path, *args, **kwargs)
        try:
            text = content.decode("utf-8-sig")
        except UnicodeError:
            raise ValueError(f"Cannot read the config {path}: save it as UTF-8.") from None
        with Path_fr(path).relative_path_context():
            return self.parse_string(text, os.path.basename(path), *args, **kwargs)

    def dump(self, *args: Any, **kwargs: Any) -> str:
        """Write a family's name without its module, so that configs work if the class moves."""
        text = super().dump(*args, **kwargs)
        return text.replace(f"class_path: {families.__name__}.", "class_path: ")


class TrainingCLI(WithoutInstantiators, LightningCLI):
    """Parses and instantiates. Running is left to the estimators, so there is one training path."""

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command, self._arguments = command, list(arguments)
        super().__init__(
            run=False,
            save_config_callback=None,
            auto_configure_optimizers=False,
            parser_kwargs=described(command, _USAGE[command], _epilog(command)),
        )

    def init_parser(self, **kwargs: Any) -> LightningArgumentParser:
        parser = _LightningParser(**kwargs)
        parser.add_argument(
            "-c",
            "--config",
            action="config",
            help="A YAML file of options. --print_config prints one with every default.",
        )
        return parser

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        table = "A .csv, .tsv or .parquet file for the out-of-fold predictions."
        purpose = table if self.command == "cv" else "The model file to write."
        parser.add_argument("--output", type=str | None, help=purpose)
        if self.command != "cv":
            return
        parser.add_argument("--folds", type=int, default=5, help="Shuffled folds; by default 5.")
        parser.add_argument("--seed", type=int, default=0, help="The seed of the folds.")
        parser.add_argument(
            "--scoring", type=Any, help="scikit-learn scorers, such as roc_auc,f1_macro."
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        if self.command == "pretrain":
            parser.add_class_arguments(families.Pretrainer, "model")
        else:
            parser.add_subclass_arguments(families.Family, "model")
        unused = {"target", "task", "offset", "drop_unlabelled"}
        add_data_options(
            parser, set(vars(DataOptions())) - unused if self.command == "pretrain" else None
        )
        parser.add_class_arguments(
            pl.Trainer, "trainer", fail_untyped=False, instantiate=False, sub_configs=True
        )
        parser.add_argument("--trainer.n_jobs", type=int | None)
        parser.add_argument("--trainer.checkpoint_dir", type=str | None)
        parser.add_argument("--trainer.checkpoint_interval", type=float | None)
        parser.set_defaults({f"trainer.{name}": value for name, value in _DEFAULTS.items()})

    def parse_arguments(self, parser: Any, args: Any) -> None:
        _answer_model_questions(self.command, self._arguments, parser)
        self.config = parser.read(self._arguments)
        for name in ("data", "trainer", *["model"] * (self.command == "pretrain")):
            if self.config[name] is None:  # as when all its lines are comments
                self.config[name] = parser.get_defaults()[name]
            if not isinstance(self.config[name], Namespace):
                parser.error(f"In a config, {name} must hold names with their values")
        self.resolved = yaml.safe_load(parser.dump(self.config, skip_none=False))
        self.config["seed_everything"] = False  # Models take their seed from random_state alone.

    def instantiate_classes(self) -> None:
        if self.config.get("model") is None:
            self.parser.error(f"Pass --model {' or --model '.join(families.FAMILIES)}")
        try:
            self.config_init = self.parser.instantiate_classes(self.config)
        except Exception as error:  # A logger's or callback's constructor may raise anything.
            while error.__cause__ is not None and isinstance(error.__cause__, Exception):
                error = error.__cause__
            raise ValueError(" ".join(str(error).splitlines()[:2])) from None
        self.data = DataOptions.of(self.config_init["data"].as_dict())
        self.family = type(self.config_init["model"])
        self.settings = self.config_init["model"].settings
        parameters = inspect.signature(pl.Trainer).parameters
        usual = {name: each.default for name, each in parameters.items()} | _DEFAULTS
        self.trainer_options = {
            name: value
            for name, value in vars(self.config_init["trainer"]).items()
            if value != usual.get(name) and not name.startswith("__")
        }


def _answer_model_questions(command: str, arguments: list[str], parser: Any) -> None:
    """Handle --model.help and unknown families or settings, more briefly than jsonargparse."""
    words = [part for each in arguments for part in each.split("=", 1 if each[:2] == "--" else 0)]
    values = dict(zip(words, [*words[1:], ""], strict=False))
    chosen = values.get("--model.help") or values.get("--model") or ""
    family: Any = families.Pretrainer if command == "pretrain" else families.FAMILIES.get(chosen)
    if "--model.help" in values:
        for each in [family] if family else families.FAMILIES.values():
            print(f"{each.__name__}: {each.__doc__}\n{each.help()}\n")
        sys.exit(0)
    if family is None and re.fullmatch(r"\w+", chosen):
        parser.error(f"--model must be {' or '.join(families.FAMILIES)}, not {chosen!r}")
    for word in words if family else ():
        name = re.fullmatch(r"--model\.(?:init_args\.)?(\w+)", word)
        if name and name[1] not in family.fields():
            raise ValueError(
                f"{family.__name__} has no setting {name[1]!r}. `tabdet {command} --model.help` "
                "lists the settings."
            )


def _epilog(command: str) -> str:
    models = [("--model.NAME", "A setting, such as --model.random_state 1.")]
    if command != "pretrain":
        models.insert(0, ("--model", " or ".join(families.FAMILIES) + "."))
    models.append(("--model.help", "Lists the settings."))
    others = ("--trainer.NAME", "Any other argument of Lightning's Trainer; see --print_config.")
    trainer = listing([*_MAIN_TRAINER_OPTIONS.items(), others])
    return f"the model:\n{listing(models)}\n\nthe trainer:\n{trainer}"
