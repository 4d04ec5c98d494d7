"""Fit, simulate, tune and calibrate. See docs/model.md."""

from kernelviz.model.calibration import calibrate
from kernelviz.model.calibration_report import Calibration
from kernelviz.model.fitting import Fit, fit
from kernelviz.model.policies import policy_cost, policy_curves, policy_map, policy_sieve
from kernelviz.model.portability import Check, check
from kernelviz.model.proton import compare_proton, read_proton
from kernelviz.model.pruning import pruner
from kernelviz.model.simulation import Run, simulate
from kernelviz.model.sweep_frame import Sweep
from kernelviz.model.sweeping import sweep
from kernelviz.model.timings import Timing, read_timings
from kernelviz.model.tuner import tune
from kernelviz.model.tuning import Tuning
from kernelviz.model.validation import unseen_timings

__all__ = [
    "Calibration",
    "Check",
    "Fit",
    "Run",
    "Sweep",
    "Timing",
    "Tuning",
    "calibrate",
    "check",
    "compare_proton",
    "fit",
    "policy_cost",
    "policy_curves",
    "policy_map",
    "policy_sieve",
    "pruner",
    "read_proton",
    "read_timings",
    "simulate",
    "sweep",
    "tune",
    "unseen_timings",
]
