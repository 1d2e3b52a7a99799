name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - name: Keep LF line endings, which the fixtures depend on
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Allow the user namespaces that bubblewrap needs
        if: runner.os == 'Linux'
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: python scripts/bootstrap.py test
      - name: Check the types for Windows and macOS
        if: runner.os == 'Linux'
        run: |
          .venv/bin/mypy --config-file scripts/mypy-platforms.ini --platform win32
          .venv/bin/mypy --config-file scripts/mypy-platforms.ini --platform darwin

  package:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - name: Install the libraries that Qt links to
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          python -c 'from scripts.installers import DEBIAN_DEPENDENCIES as names; print(*names)' |
            xargs sudo apt-get install --yes --no-install-recommends
      - name: Install Inno Setup
        if: runner.os == 'Windows'
        run: choco install innosetup --no-progress
      - run: python scripts/bootstrap.py package --installer
      - uses: actions/upload-artifact@v6
        with:
          name: sayso-${{ runner.os }}
          path: |
            dist/sayso-*.deb
            dist/sayso-*.dmg
            dist/sayso-*.exe
          if-no-files-found: error
