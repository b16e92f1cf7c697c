name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the public interface is compared with an earlier commit
      - run: rustup toolchain install stable --profile default && rustup default stable
      - run: bash .ci/run
