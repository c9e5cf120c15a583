"""Rows as the page shows them: as their text, as thumbnails, or as their first numbers."""

import base64
import math
from typing import Any

import numpy as np

from gpu_sfinch.io.table import escaped

_CHARACTERS, _NUMBERS, _PIXELS = 240, 8, 32  # the most of a text, of a row, and of a side


def image_shape(X: np.ndarray) -> tuple[int, ...] | None:
    """Height, width and colours, if the rows are images: so shaped, or square and not negative."""
    if X.ndim == 3 or (X.ndim == 4 and X.shape[3] in (1, 3, 4)):
        return (*X.shape[1:], 1)[:3]
    side = math.isqrt(X[0].size)
    is_square = side >= 8 and side**2 == X[0].size
    return (side, side, 1) if is_square and X[:: 1 + len(X) // 100].min() >= 0 else None


class Examples:
    """``bytes_each`` is the most that one takes in the page."""

    def __init__(self, X: np.ndarray, texts: Any) -> None:
        self._X, self._texts = X, texts
        self._shape = image_shape(X) if texts is None else None
        self.thumbnail: tuple[int, ...] | None = None
        self.bytes_each = _CHARACTERS if texts is not None else 12 * _NUMBERS
        if self._shape:
            self._step = -(-max(self._shape[:2]) // _PIXELS)
            sample = X[:: 1 + len(X) // 100]
            self._low, self._high = float(sample.min()), float(sample.max())
            self.thumbnail = self._pixels(0).shape
            self.bytes_each = math.prod(self.thumbnail) * 4 // 3

    def of(self, row: int) -> str:
        if self._texts is not None:
            text = escaped(str(self._texts[row]))
            return text if len(text) <= _CHARACTERS else text[: _CHARACTERS - 1] + "…"
        if self._shape:
            return base64.b64encode(self._pixels(row).tobytes()).decode()
        values = self._X[row].ravel()
        return ", ".join(f"{value:.4g}" for value in values[:_NUMBERS]) + ", …" * (
            len(values) > _NUMBERS
        )

    def _pixels(self, row: int) -> np.ndarray:
        image = self._X[row].reshape(self._shape or ())[:: self._step, :: self._step, :3]
        levels = (image.astype(float) - self._low) / (self._high - self._low or 1)
        return (255 * levels.clip(0, 1)).astype(np.uint8)
