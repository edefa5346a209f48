"""Lines on standard error that say how a file is read."""

import sys


def say(line: str) -> None:
    print(f"tabdet: {line}", file=sys.stderr)
