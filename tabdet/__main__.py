"""`python -m tabdet`."""

from tabdet.cli.main import run

if __name__ == "__main__":
    run()
