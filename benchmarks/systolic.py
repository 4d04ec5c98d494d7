"""Speed of the systolic package, as ratios from one run, in CPU time on one thread.

    python benchmarks/systolic.py [--scalesim-python PATH]

The second part needs SCALE-Sim, here or in the Python that is named:
pip install scalesim==3.0.0 "numpy<2.4"
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
# A pinned kernel could hold OpenBLAS to narrower vectors than the compiler uses, and flatter the C.
os.environ.pop("OPENBLAS_CORETYPE", None)

import numpy as np

from kernelviz import systolic

SCALESIM_CONFIG = """
[general]
run_name = gemm
[run_presets]
InterfaceBandwidth = CALC
UseRamulatorTrace = False
[architecture_presets]
ArrayHeight = {rows}
ArrayWidth = {columns}
IfmapSramSzkB = 1024
FilterSramSzkB = 1024
OfmapSramSzkB = 1024
IfmapOffset = 0
FilterOffset = 10000000
OfmapOffset = 20000000
Dataflow = {dataflow}
ReadRequestBuffer = 32
WriteRequestBuffer = 32
[layout]
IfmapCustomLayout = False
FilterCustomLayout = False
IfmapSRAMBankBandwidth = 10
IfmapSRAMBankNum = 10
IfmapSRAMBankPort = 2
FilterSRAMBankBandwidth = 10
FilterSRAMBankNum = 10
FilterSRAMBankPort = 2
[sparsity]
SparsitySupport = false
"""
# Only the simulation is timed: no imports, and no trace files.
SCALESIM_RUN = """
import time
from scalesim.scale_sim import scalesim
simulator = scalesim(True, False, "array.cfg", "gemm.csv", "layout.csv", input_type_gemm=True)
start = time.process_time()
simulator.run_scale(".")
print(time.process_time() - start, simulator.runner.single_layer_sim_object_list[0].total_cycles)
"""


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def c_against_numpy(size=1024):
    default = systolic.gemm(size, size, size)
    a, b = default.sample_inputs()
    designs = {"default 8x8": default}
    # Sums stay in registers for all of k, A is packed once, and a panel of B stays in the L2.
    for rows, columns in [(6, 16), (8, 32), (6, 64)]:
        design = systolic.gemm(size, size, size, array=(rows, columns))
        design = design.bounds(ii=-(-size // rows), jj=64 // columns, kk=size).scopes(A=None, B="j")
        designs[f"tuned {rows}x{columns}"] = design
    for name, design in designs.items():
        np.testing.assert_allclose(design.run_c(a, b), a @ b, rtol=1e-4)
        pairs = [(seconds(lambda: a @ b), seconds(lambda d=design: d.run_c(a, b))) for _ in range(15)]
        theirs, ours = np.min(pairs, axis=0)
        rate = 2 * size**3 / 1e9
        print(f"C, {name}: {rate / ours:.0f} GFLOPS, numpy {rate / theirs:.0f}: {theirs / ours:.0%}")


def figures(size, array, dataflow):
    design = systolic.gemm(*size, array=array, dataflow=dataflow)
    return design.cycles, design.utilisation, design.estimate("Arria10")


def against_scalesim(python, size=(250, 200, 300), array=(16, 12)):
    figures((8, 8, 8), (2, 2), "os")  # Reads the FPGA's file.
    for dataflow in ("os", "ws", "is"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            config = SCALESIM_CONFIG.format(rows=array[0], columns=array[1], dataflow=dataflow)
            (folder / "array.cfg").write_text(config)
            (folder / "gemm.csv").write_text("Layer,M,N,K,\ngemm,{},{},{},\n".format(*size))
            (folder / "layout.csv").write_text("Layer,\ngemm," + "1," * 20 + "\n")
            done = subprocess.run([python, "-c", SCALESIM_RUN], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"SCALE-Sim did not run: {done.stderr.strip().splitlines()[-1]}")
        theirs, last_cycle = map(float, done.stdout.split()[-2:])
        ours = seconds(lambda d=dataflow: figures(size, array, d))  # The first call, with nothing cached.
        print(
            f"{dataflow}: {figures(size, array, dataflow)[0]:,} cycles in {ours * 1e3:.1f} ms, "
            f"SCALE-Sim {last_cycle + 1:,.0f} in {theirs:.1f} s: {theirs / ours:,.0f} times faster"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scalesim-python", default=sys.executable)
    arguments = parser.parse_args()
    c_against_numpy()
    against_scalesim(arguments.scalesim_python)
