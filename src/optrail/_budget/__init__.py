"""What a .pte needs on a Cortex-M4 under ExecuTorch."""
