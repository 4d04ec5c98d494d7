"""Fit, simulate, tune and calibrate. See docs/model.md."""

from kernelviz.model.fitting import Fit, fit
from kernelviz.model.simulation import Run, simulate

__all__ = ["Fit", "Run", "fit", "simulate"]
