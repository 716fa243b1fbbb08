"""Find when a series left its usual level, knowing nothing of its unit or sampling rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

FEWEST_POINTS = 8
_FEWEST_AFTER = 3
# A change that has passed counts only if it lasted this share of the series. Shorter ones are everyday bursts.
LASTING = 0.08
# A change counts in full once it has lasted this long, or for this share of a short series.
_MATURE_SECONDS = 300
_MATURE_SHARE = 0.3


@dataclass(frozen=True)
class Shift:
    start: int
    end: int
    """The points from `start` and before `end` are the changed ones."""
    strength: float
    gradual: bool

    def settled(self, values: Array) -> Array:
        """The points that show the new level. For a ramp, those are its last."""
        changed = values[self.start : self.end]
        return changed[-max(_FEWEST_AFTER, len(changed) // 10) :] if self.gradual else changed


@dataclass(frozen=True)
class Scale:
    """What counts as a large change for one kind of signal."""

    negligible: float | None = None
    """A level that is as good as zero. Unknown: a twentieth of the new level, if the old one is zero."""
    steadiness: float = 0.05
    """No baseline is trusted to be steadier than this share of its level."""
    power: float = 1.0
    """Ratios are raised to this, for signals such as memory where half as much again is a lot."""


def find_rise(values: Array, step: float, scale: Scale) -> Shift | None:
    """The strongest rise in a series with no negative values: a step, a ramp, or a long pulse."""
    if len(values) < FEWEST_POINTS or values.max() <= values.min() * 1.2 ** (1 / scale.power):
        return None
    shifts = (_weigh(values, step, *candidate, scale) for candidate in _candidates(values))
    return max(filter(None, shifts), key=lambda shift: shift.strength, default=None)


def level(values: Array) -> float:
    """A mean that one spike does not move, and that intermittent trouble still does."""
    ordered = np.sort(values)
    return float(
        np.minimum(ordered, ordered[-1 - math.ceil(len(ordered) / 10)] if len(ordered) > 2 else ordered).mean()
    )


def _candidates(values: Array) -> Iterator[tuple[int, int, bool]]:
    n = len(values)
    ordered = np.sort(values)
    clipped = np.clip(values, ordered[1], ordered[-_FEWEST_AFTER])
    if not np.ptp(clipped):
        return
    logs = np.log(clipped + 0.05 * clipped.mean())
    sums = np.concatenate(([0.0], np.cumsum(logs - logs.mean())))
    starts = np.arange(max(FEWEST_POINTS - _FEWEST_AFTER, n // 12), n - _FEWEST_AFTER + 1)

    lengths = n - starts
    step = int(starts[np.argmax(-sums[starts] / np.sqrt(lengths * starts))])
    centred = clipped - clipped.mean()
    # How well each ramp 0, 0, 1, 2, 3... fits, from running sums.
    total, squares = lengths * (lengths + 1) / 2, lengths * (lengths + 1) * (2 * lengths + 1) / 6
    ramp_fits = np.cumsum(np.cumsum(centred[::-1]))[::-1][starts] / np.sqrt(squares - total**2 / n)
    step_fit = centred[step:].sum() / math.sqrt(step * (n - step) / n)
    ramp = int(starts[np.argmax(ramp_fits)])
    if ramp_fits.max() > 1.02 * step_fit and n - ramp >= max(FEWEST_POINTS, LASTING * n):
        yield ramp, n, True
    else:
        yield step, n, False

    stride = max(n // 80, 1)
    starts, ends = starts[::stride, None], np.arange(n - _FEWEST_AFTER, 0, -stride)
    inside = np.maximum(ends - starts, 1)
    pulses = np.where(inside >= _FEWEST_AFTER, (sums[ends] - sums[starts]) / np.sqrt(inside * (n - inside)), 0)
    row, column = divmod(int(np.argmax(pulses)), len(ends))
    if pulses[row, column] > 0:
        yield int(starts[row, 0]), int(ends[column]), False


def _weigh(values: Array, step: float, start: int, end: int, gradual: bool, scale: Scale) -> Shift | None:
    n = len(values)
    before, changed = level(values[:start]), Shift(start, end, 0, gradual).settled(values)
    after = level(changed)
    if after <= before:
        return None
    # A rate over a range takes a few points to reach its new level. The first of them is the onset.
    edge = max(float(values[: max(start * 3 // 4, 1)].max()), before + 0.03 * (after - before))
    while start > FEWEST_POINTS and not gradual and values[start - 1] > edge:
        start -= 1
    baseline = values[:start]
    before = level(baseline)
    negligible = scale.negligible or (0.05 * after if before < 1e-6 * after else 0.0)
    low, high = np.quantile(baseline, (0.1, 0.9))
    # Bursts that the baseline had too, for as long, are the series' habit.
    width = max(min(end - start, start // 3), 1)
    worst = np.convolve(baseline, np.ones(width) / width, "valid").max()
    noise = max((high - low) / 2.56, (worst - before) / 2, scale.steadiness * before, negligible / 2)

    raised = changed > before + min(2 * noise, (after - before) / 2)
    maturity = min(raised.mean() * (end - start) * max(step / _MATURE_SECONDS, 1 / n / _MATURE_SHARE), 1.0)
    if end == n and raised[-max(len(raised) // 8, 1) :].any():
        persistence = 0.3 + 0.7 * maturity
    else:
        persistence = 0.8 * maturity**2 if raised.mean() * (end - start) >= LASTING * n else 0.0
    persistence *= min(raised.mean() / 0.7, 1.0)
    # A short baseline has not shown what the series usually does.
    persistence *= min(start / (0.2 * n), 1.0) ** 0.5
    surprise = math.log10(max((after - before) / noise / 2, 1)) / 2
    size = scale.power * math.log10(max((after + negligible) / (before + negligible), 1)) / 1.3
    strength = float(persistence * math.sqrt(_soft(surprise) * _soft(size)))
    return Shift(start, end, strength, gradual) if strength else None


def _soft(value: float) -> float:
    """Grows ever more slowly past 1, so that a huge change still outranks a large one without drowning the rest."""
    return value if value <= 1 else 1 + 0.5 * math.log(value)
