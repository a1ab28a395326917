"""Undoing, blindly, the scale that gave a block of QAM symbols exactly unit power."""

import numpy as np

from semlink.phy.qam import Floats, log_likelihood
from semlink.phy.threads import in_threads

_RAREST = 14  # scales less likely than exp(-14) times the commonest are not considered


class Rescaler:
    """Estimates the scale of blocks of `k` symbols whose axes take `levels`, over a grid.

    A block of power P is sent scaled by P^(-1/2). Given P, its levels a are close to independent
    draws weighted by exp(t (a² - P/2)), where the tilt t makes their power P. Those weights,
    left unnormalised, also carry the prior probability of P (Sanov's theorem).
    """

    def __init__(self, levels: Floats, k: int) -> None:
        squares = levels.astype(np.float64) ** 2
        tilts = np.sinh(np.linspace(4, -4, 801))
        shares = np.exp(tilts[:, None] * squares)
        powers = shares @ squares / shares.sum(axis=1)
        rarity = 2 * k * (tilts * powers - np.log(shares.mean(axis=1)))
        log_scales = -np.log(2 * powers) / 2

        self._step = 1 / (8 * len(levels))  # moves the outermost level by 1/16 of the spacing
        reach = log_scales[rarity < _RAREST] / self._step
        grid = self._step * np.arange(int(reach.min()), int(reach.max()) + 1)
        self._scales = np.exp(grid)
        self._levels = np.outer(self._scales, levels).astype(np.float32)
        excess = squares - 0.5 / self._scales[:, None] ** 2
        self._priors = (np.interp(grid, log_scales, tilts)[:, None] * excess).astype(np.float32)

    def __call__(self, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Take the output of `qam.axes` back to the constellation's own scale.

        What stays uncertain about the scale is counted as noise.
        """
        if len(self._scales) == 1:  # QPSK, or a block so long that its scale hardly varies
            return values, weights
        values, weights = values.copy(), weights.copy()

        def rescale(share: slice) -> None:
            y, w = values[share], weights[share]
            w /= 1 + w * np.float32(self._step**2 / 12)  # the grid's own error
            evidence = np.stack(
                [
                    log_likelihood(y, w, levels, priors).sum(axis=1)
                    for levels, priors in zip(self._levels, self._priors, strict=True)
                ],
                axis=1,
            )
            posterior = np.exp((evidence - evidence.max(axis=1, keepdims=True)).astype(np.float64))
            posterior /= posterior.sum(axis=1, keepdims=True)
            scale = (posterior * self._scales).sum(axis=1, keepdims=True)
            doubt = (posterior * (self._scales - scale) ** 2).sum(axis=1, keepdims=True)
            y /= scale.astype(np.float32)
            w *= (scale**2).astype(np.float32) / (1 + 2 * w * y**2 * doubt.astype(np.float32))

        in_threads(rescale, len(values), least=1 + 20_000 // values.shape[1])
        return values, weights
