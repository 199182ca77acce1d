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
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/environment
      - run: make lint

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/environment
      - run: .ci/run test-package

  site:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/environment
      - run: .ci/run test-site
      - if: github.event_name == 'push'
        uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: [lint, package, site]
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
