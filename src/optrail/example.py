"""The guide's model, in plain PyTorch so that it needs no Lightning."""

import torch
from torch import nn

__all__ = ["build", "trained_lstm"]


class SimpleLSTM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(input_size=1, hidden_size=3, batch_first=True)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.lstm(x)[0]


def trained_lstm() -> nn.Module:
    """The first tutorial's model with the same trained weights, in eval mode."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        inputs, targets = torch.randn(10, 5, 1), torch.randn(10, 3)
        model = SimpleLSTM()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for _ in range(5):
            for x, y in zip(inputs.split(3), targets.split(3), strict=True):
                nn.functional.mse_loss(model(x)[:, -1], y).backward()
                optimizer.step()
                optimizer.zero_grad()
    return model.eval()


def build() -> tuple[nn.Module, tuple[torch.Tensor]]:
    """That model and its arguments: one sequence of five steps."""
    x = torch.randn(1, 5, 1, generator=torch.Generator().manual_seed(0))
    return trained_lstm(), (x,)
