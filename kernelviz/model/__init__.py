"""Fit, simulate, tune and calibrate. See docs/model.md."""

from kernelviz.model.fitting import Fit, fit
from kernelviz.model.simulation import Run, simulate
from kernelviz.model.tuner import tune
from kernelviz.model.tuning import Tuning

__all__ = ["Fit", "Run", "Tuning", "tune", "fit", "simulate"]
