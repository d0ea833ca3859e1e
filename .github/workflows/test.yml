name: test
on:
  push: { branches: [main] }
  pull_request:
permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 2 }
      - run: .ci/run

  # The simulator and the harness are for x86-64 Linux alone.
  others:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - if: runner.os == 'Windows'
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - name: Let an AppContainer load the worker, and keep homes in the profile
        if: runner.os == 'Windows'
        run: |
          mkdir target
          icacls target /grant '*S-1-15-2-2:(OI)(CI)(RX)'
          "TMP=$env:LOCALAPPDATA\Temp" >> $env:GITHUB_ENV
      - run: >
          cargo test --locked --no-fail-fast --workspace
          --exclude basal-benches --exclude basal-fleet-rig --exclude basal-harness
          --exclude basal-mutations --exclude basal-rig --exclude basal-sim
