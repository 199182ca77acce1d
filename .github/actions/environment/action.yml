name: Environment
description: Fills .venv from requirements.txt, with the CPU build of torch

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.11"
    # This action has no tag for a major version.
    - uses: astral-sh/setup-uv@v10.0.1
      with:
        enable-cache: true
        cache-dependency-glob: |
          requirements.txt
          pyproject.toml
    # The default torch is a CUDA build of several gigabytes. Only torch gets the flag,
    # which would also move torchao to PyTorch's index. The second install keeps it.
    - name: Install torch for the CPU, then the other packages
      shell: bash
      run: |
        python -m venv .venv
        uv pip install --python .venv --torch-backend cpu "$(grep '^torch==' requirements.txt)"
        uv pip install --python .venv -r requirements.txt
        touch .venv/ready
