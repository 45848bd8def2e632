"""The upper tail of held-out scores, from which alert thresholds are extrapolated."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import Vector

_TAIL_FRACTION = 0.1
# Training data holds unlabelled incidents. Each logarithmic excess is capped at this multiple of the median one.
_MAX_EXCESS = 3
# Scores near 0 would give huge logarithmic excesses. The limit of a score is 1.
_MIN_SCORE = 0.25
# Up to this value, the index is doubled. A nearly Gaussian tail is so steep that a few percent more variance than in
# training, as from estimating a new series' scale, would multiply the rate.
_LIGHT_TAIL_INDEX = 0.2


@dataclass(frozen=True)
class ParetoTail:
    """A Pareto tail, in which scores exceed `anchor` at `rate`, and `anchor * k ** index` at `rate / k`."""

    anchor: float
    index: float
    rate: float

    @classmethod
    def from_scores(cls, scores: Vector, score_rate: float) -> Self:
        """Fit the largest tenth of `scores` by Hill's estimator. Scores occur at `score_rate`, in any unit."""
        tail_count = min(max(3, int(len(scores) * _TAIL_FRACTION)), len(scores) - 1)
        tail_scores = np.sort(np.maximum(scores, _MIN_SCORE))[-tail_count - 1 :]
        excess = np.log(tail_scores[1:] / tail_scores[0])
        index = np.minimum(excess, _MAX_EXCESS * np.median(excess)).mean()
        # Adding one standard error makes the threshold conservative when there are few scores.
        index = np.clip(index * (1 + tail_count**-0.5), 0.01, 10)
        index = max(index, min(2 * index, _LIGHT_TAIL_INDEX))
        return cls(float(tail_scores[0]), float(index), score_rate * (tail_count + 1) / (len(scores) + 1))

    def compute_level(self, rate: float) -> float:
        """Return the level that scores exceed at `rate`."""
        return float(self.anchor * (self.rate / rate) ** self.index)
