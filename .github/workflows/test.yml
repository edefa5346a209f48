name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  quick:
    name: ${{ matrix.os }}, ${{ matrix.versions }} versions
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, windows-latest, macos-latest]
        versions: [lowest, newest]
        include:
          - versions: lowest
            python: "3.11"
          - versions: newest
            python: "3.13"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Pin each dependency to its lower bound
        if: matrix.versions == 'lowest'
        run: |
          python .github/lowest_versions.py > constraints.txt
          echo "PIP_CONSTRAINT=constraints.txt" >> "$GITHUB_ENV"
      - name: Install torch's CPU build
        if: runner.os == 'Linux'
        run: python -m pip install --no-deps torch --index-url https://download.pytorch.org/whl/cpu
      - name: Install OpenMP for LightGBM, which the tests compare with
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: python -m pip install --editable ".[dev]"
      - run: tabdet verify
      - run: python -m pytest -n 2 --dist loadgroup -m "not slow"
