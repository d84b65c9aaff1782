name: End to end
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # The test of an upgrade builds the released commit.
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: make e2e
