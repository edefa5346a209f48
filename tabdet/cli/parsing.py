"""What the parsers of all commands share: a plain help page, and short errors."""

from __future__ import annotations

import argparse
import difflib
import json
import re
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from tabdet.cli.main import COMMANDS
from tabdet.cli.options import COLUMN_SETTINGS, REPEATABLE

_COLUMN, _WIDTH = 27, 100
_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value type|Expected a (path|<class 'NoneType)"
)


class Parser(ArgumentParser):
    """Options whose names start with one of `unlisted` are left to the epilog to explain."""

    unlisted: tuple[str, ...] = ()

    def format_help(self, formatter: Any = None) -> str:
        parts = [f"usage: {self.usage}", self.description]
        for group in self._action_groups:
            rows = [
                (", ".join(action.option_strings) or action.dest.upper(), _explain(action))
                for action in group._group_actions
                if action.help not in (None, argparse.SUPPRESS)
                and not action.dest.startswith(self.unlisted)
            ]
            parts += [f"{group.title}:\n{listing(rows)}"] if rows else []
        return "\n\n".join(filter(None, [*parts, self.epilog])) + "\n"

    def read(self, arguments: Sequence[str]) -> Any:
        """`parse_args`, but an option that takes a list adds up its values when it is repeated."""
        words: list[str] = []
        gathered: dict[str, list[str]] = {}
        remaining = iter(arguments)
        for word in remaining:
            name, equals, value = word.partition("=")
            if name in REPEATABLE:
                gathered.setdefault(name, []).append(value if equals else next(remaining, ""))
            elif name.startswith("--model.") and name.split(".")[-1] in COLUMN_SETTINGS:
                # In a list, a name such as `off` is not read as YAML.
                words.append(f"{name}={json.dumps([value if equals else next(remaining, '')])}")
            else:
                words.append(word)
        words += [f"{name}={json.dumps(values)}" for name, values in gathered.items()]
        return self.parse_args(words)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:  # jsonargparse is testing a value against a type.
            super().error(message, ex)
        known = [name for action in self._actions for name in action.option_strings]
        typed = [name for name in re.findall(r"--[\w.-]+", message) if name not in known]
        close = difflib.get_close_matches(typed[0], known, 1) if typed else []
        hint = f"Is it {close[0]}?" if close else f"See `{self.prog} --help`."
        print(f"tabdet: error: {_shortened(message)}. {hint}", file=sys.stderr)
        raise SystemExit(2)


def described(command: str, usage: str, epilog: str | None = None) -> dict[str, Any]:
    """The keyword arguments of a command's `Parser`."""
    return {
        "prog": f"tabdet {command}",
        "usage": f"tabdet {command} {usage}",
        "description": COMMANDS[command][1],
        "epilog": epilog,
        "allow_abbrev": False,
    }


def listing(rows: Iterable[tuple[str, str]]) -> str:
    """Names on the left, and their wrapped descriptions on the right."""
    indent, lines = " " * _COLUMN, []
    for name, description in rows:
        head = f"  {name}\n{indent}" if len(name) > _COLUMN - 4 else f"  {name}".ljust(_COLUMN)
        wrapped = textwrap.wrap(description, _WIDTH - _COLUMN, break_on_hyphens=False)
        lines.append(head + f"\n{indent}".join(wrapped))
    return "\n".join(lines)


def _explain(action: argparse.Action) -> str:
    return (action.help or "").replace("%%", "%")


def _shortened(message: str) -> str:
    """Condense jsonargparse's error, which lists a failure for each type that it tried."""
    key = re.match(r'Parser key "(.+?)":', message)
    lines = dict.fromkeys(
        line.strip(" .").removeprefix("- ")
        for line in message[key.end() if key else 0 :].splitlines()
    )
    reasons = "; ".join([line for line in lines if line and not _NOISE.match(line)][:4])
    return f"--{key[1]} has a wrong value. {reasons}".rstrip(". ") if key else reasons
