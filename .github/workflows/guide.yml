name: Guide

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: guide-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      # pip's default torch is a CUDA build, which needs the room.
      - name: Free disk space
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Download both kernel lists, then run make lint and make test
        run: .ci/run
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v3
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
