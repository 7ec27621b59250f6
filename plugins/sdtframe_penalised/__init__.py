"""Penalised M-estimation, tuned by exact or approximate cross-validation."""

from .losses import SmoothLoss
from .tuning import TunedFit, Tuner

__all__ = ["SmoothLoss", "TunedFit", "Tuner"]
