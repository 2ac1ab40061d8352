"""Gaussian mixtures whose density is known, for measuring an estimator's statistical error."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Mixture(NamedTuple):
    """Weights (k,), means (k, d) and variances (k, d), in float64."""

    weights: Tensor
    means: Tensor
    variances: Tensor

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        which = torch.multinomial(self.weights.cpu(), n, replacement=True, generator=generator)
        noise = torch.randn(n, self.means.shape[1], generator=generator).to(self.means)
        return self.means[which] + noise * self.variances[which].sqrt()

    def density(self, points: Tensor) -> Tensor:
        exponents = (points[:, None] - self.means).square() / self.variances
        return (-(exponents + (math.tau * self.variances).log()).sum(2) / 2).exp() @ self.weights

    def blurred(self, variance: float | Tensor) -> "Mixture":
        """Convolved with a Gaussian."""
        return self._replace(variances=self.variances + variance)

    def squared_norm(self) -> float:
        """The integral of the density's square."""
        pairs = zip(self.means, self.variances, strict=True)
        overlaps = [self.blurred(variance).density(mean[None]) for mean, variance in pairs]
        return float(torch.cat(overlaps) @ self.weights)


def skewed(device: torch.device) -> Mixture:
    """Marron and Wand's strongly skewed density: eight peaks, each 2/3 as wide as the last."""
    spreads = (2 / 3) ** torch.arange(8, dtype=torch.float64, device=device)[:, None]
    return Mixture(spreads.new_full((8,), 1 / 8), 3 * (spreads - 1), spreads**2)


def target(d: int, device: torch.device) -> Mixture:
    """Three peaks in one dimension. In more, 8 unit Gaussians about N(0, 4) means, standardised."""
    if d == 1:
        weights, means, spreads = torch.tensor(
            [[0.3, 0.4, 0.3], [-2, 0, 2], [0.4, 0.7, 0.3]], dtype=torch.float64, device=device
        )
        return Mixture(weights, means[:, None], spreads[:, None] ** 2)
    means = 2 * torch.randn(8, d, generator=torch.Generator().manual_seed(0)).double().to(device)
    variance = 1 + means.var(0, correction=0)
    standardised = (means - means.mean(0)) / variance.sqrt()
    return Mixture(means.new_full((8,), 1 / 8), standardised, (1 / variance).expand(8, d))
