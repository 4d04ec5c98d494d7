"""One specification, as a systolic array and as vector code. See docs/systolic.md."""

from kernelviz.systolic.alignment import pairhmm
from kernelviz.systolic.convolutions import capsule, conv2d
from kernelviz.systolic.design import Design, Execution, merge
from kernelviz.systolic.devices import FPGA, fpga
from kernelviz.systolic.estimate import Estimate
from kernelviz.systolic.language import Axis, Tensor, loops, maximum, minimum, select, variables
from kernelviz.systolic.linear import gbmv, gemm, gemv
from kernelviz.systolic.popa import published
from kernelviz.systolic.stensors import FIFO, Stensor

__all__ = [
    "FIFO",
    "FPGA",
    "Axis",
    "Design",
    "Estimate",
    "Execution",
    "Stensor",
    "Tensor",
    "capsule",
    "conv2d",
    "fpga",
    "gbmv",
    "gemm",
    "gemv",
    "loops",
    "maximum",
    "merge",
    "minimum",
    "pairhmm",
    "published",
    "select",
    "variables",
]
