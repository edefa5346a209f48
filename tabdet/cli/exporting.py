"""`tabdet export`: a saved model as an ONNX file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import tabdet
from tabdet.cli import writing
from tabdet.cli.options import add_times, as_typed, times_of
from tabdet.cli.parsing import Parser, described


def export(arguments: Sequence[str]) -> None:
    parser = Parser(**described("export", "MODEL [--output FILE] [--coverage 0.9]"))
    parser.add_argument("model", type=as_typed, help="A model file.")
    parser.add_argument(
        "--output", type=str | None, help="By default the model's name, ending in .onnx."
    )
    parser.add_argument("--coverage", type=float, default=0.9, help="Of a regressor's interval.")
    add_times(parser)
    config = parser.read(arguments)
    model = tabdet.load(config.model)
    output = config.output or str(Path(config.model).with_suffix(".onnx"))
    writing.check_output(output, [config.model])
    try:
        model.to_onnx(output, config.coverage, times=[*times_of(parser, config).values()] or None)
    except ImportError as error:
        raise ValueError(str(error)) from error
    print(f"Wrote {output} ({Path(output).stat().st_size:,} bytes)")
    print(f"Fingerprint {model.fingerprint_}")
