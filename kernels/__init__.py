"""Mamba-2's mixer and scan."""

from .loop import TAPS, Weights
from .twin import add_norm, gate, mixer, mixer_step

__all__ = ["TAPS", "Weights", "add_norm", "gate", "mixer", "mixer_step"]
