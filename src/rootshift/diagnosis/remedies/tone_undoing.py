"""Code that undoes a tone curve, fitted to take real pixels from one look to the other."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.diagnosis.causes.curves import Retouch

_FITTED_PIXELS = np.s_[:48, ::7, ::7]
_GAMMAS = (0.2, 5)
_LEAST_LOG_GAMMA = 0.08
_CLIPPED = 250  # Under 255, since resizing and compression leave a clipped area uneven.
_LEAST_CLIPPED_SHARE = 0.02


def tone_undoings(retouch: Retouch, source: Pixels, target: Pixels) -> Iterator[str]:
    is_forward, cause = retouch.side == "source", retouch.curve.cause
    if cause == "channel_order":
        order = retouch.on_color([0, 1, 2]).astype(int)
        yield f"x = x[..., {(np.argsort(order) if is_forward else order).tolist()}]"
        return
    plain = (source if is_forward else target)[_FITTED_PIXELS]
    changed = np.stack([retouch.on_image(image) for image in plain])
    found, wanted = (
        pixels.reshape(-1, 3).astype(float)
        for pixels in (changed, plain)[:: 1 if is_forward else -1]
    )
    if cause == "saturation":
        matrix, offsets = _linear_map(found, wanted, mixes_channels=True)
        yield f"x = x @ {literal(matrix, 3)} + {literal(offsets, 1)}"
        return
    yield _by_channel(found, wanted, _best_gamma(found, wanted) if cause == "brightness" else 1)
    newly_clipped = ((found >= _CLIPPED) & (wanted < _CLIPPED)).mean(axis=0)
    if is_forward and newly_clipped.max() > _LEAST_CLIPPED_SHARE:
        yield _with_highlights_restored(found, wanted)


def literal(values: Floats, places: int) -> str:
    return str((values.round(places) + 0.0).tolist())


def rescaled(gains: Floats, offsets: Floats) -> str:
    return f"x * {literal(gains, 3)} + {literal(offsets, 1)}"


def _by_channel(found: Floats, wanted: Floats, gamma: float) -> str:
    matrix, offsets = _linear_map(255 * (found / 255) ** gamma, wanted)
    curve = "" if gamma == 1 else f"x = 255 * (x.clip(0) / 255) ** {gamma:.2f}\n"
    return f"{curve}x = {rescaled(matrix.diagonal(), offsets)}"


def _best_gamma(found: Floats, wanted: Floats) -> float:
    def error(gamma: float) -> float:
        inputs = 255 * (found / 255) ** gamma
        matrix, offsets = _linear_map(inputs, wanted)
        return float(np.square(inputs @ matrix + offsets - wanted).mean())

    gamma = float(optimize.minimize_scalar(error, bounds=_GAMMAS).x)
    return gamma if abs(np.log(gamma)) > _LEAST_LOG_GAMMA else 1


def _with_highlights_restored(found: Floats, wanted: Floats) -> str:
    """No curve brings back a channel that was clipped, but the other two say what it was."""

    def fitted(chosen: Flags, *, mixes_channels: bool) -> tuple[Floats, Floats]:
        """Each channel's map comes from its own chosen pixels, or from all if those are few."""
        matrix, offsets = np.empty((3, 3)), np.empty(3)
        for channel, rows in enumerate(chosen.T):
            rows = rows | (rows.mean() < _LEAST_CLIPPED_SHARE)
            whole = _linear_map(found[rows], wanted[rows], mixes_channels=mixes_channels)
            matrix[:, channel], offsets[channel] = (part[..., channel] for part in whole)
        return matrix, offsets

    gains, offsets = fitted(found < _CLIPPED, mixes_channels=False)
    matrix, lifts = fitted(found >= _CLIPPED, mixes_channels=True)
    return (
        f"highlights = x @ {literal(matrix, 3)} + {literal(lifts, 1)}\n"
        f"others = {rescaled(gains.diagonal(), offsets)}\n"
        f"x = np.where(x >= {_CLIPPED}, highlights, others)"
    )


def _linear_map(
    found: Floats, wanted: Floats, *, mixes_channels: bool = False
) -> tuple[Floats, Floats]:
    """Least squares for `found @ matrix + offsets`. A flat channel keeps a gain of 1."""
    both = np.cov(found.T, wanted.T)
    spread, shared = both[:3, :3], both[:3, 3:] + np.eye(3)
    if not mixes_channels:
        spread, shared = np.diag(spread.diagonal()), np.diag(shared.diagonal())
    matrix = np.linalg.solve(spread + np.eye(3), shared)
    return matrix, (wanted - found @ matrix).mean(axis=0)
