name: Weekly

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  compat:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        executorch: ["1.4.1", latest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # This job installs what a user's pip would: a CUDA build, which needs the room.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install the compilers, QEMU and recorded speech
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y --no-install-recommends \
            gcc-arm-none-eabi libnewlib-dev libnewlib-arm-none-eabi \
            libstdc++-arm-none-eabi-dev qemu-system-arm clang cmake pocketsphinx-testdata
      - run: make compat EXECUTORCH=${{ matrix.executorch }}

  slow-checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/environment
      - run: make kernel-lists weekly
