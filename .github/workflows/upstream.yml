name: Newest ExecuTorch

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  compat:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # pip's default torch is a CUDA build, which needs the room.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Install Arm's compiler
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y --no-install-recommends \
            gcc-arm-none-eabi libnewlib-dev libstdc++-arm-none-eabi-dev
      - run: make compat EXECUTORCH=latest
