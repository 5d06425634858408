name: CI
on: [push, pull_request]
permissions:
  contents: read

jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    runs-on: ubuntu-latest
    timeout-minutes: 20
    env:
      NNTRAIN_DATA: ${{ github.workspace }}/../data
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: make lint gradcheck demo
      - name: Download the datasets for the real-data tests
        run: for name in mnist att-faces omniglot; do .venv/bin/nntrain fetch "$name"; done
        continue-on-error: true # Tests are skipped if their dataset is missing.
      - run: make test-all

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
          cache: pip
      - run: python -m pip install --editable ".[dev]"
      - run: python -m pytest -n auto
