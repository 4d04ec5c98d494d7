import json

import numpy as np
import pytest

import kernelviz as kv
from kernelviz import systolic as sy
from kernelviz.files import bundled
from tests.simt.support import needs_nvrtc
from tests.systolic.references import WORKLOADS
from tests.systolic.support import needs_compiler

SCALESIM = json.loads((bundled("data") / "cases" / "scalesim.json").read_text())["cases"]
UNSKEWED = [name for name in WORKLOADS if "skewed" not in name]  # Skew does not change the vector code.


@pytest.mark.parametrize("name", WORKLOADS)
def test_execution_equals_numpy_and_takes_the_closed_forms_cycles(name):
    design, reference = WORKLOADS[name]
    inputs = design.sample_inputs()
    execution = design.execute(*inputs)
    np.testing.assert_allclose(execution.result, reference(*inputs), rtol=1e-5)
    np.testing.assert_array_equal(design.run(*inputs), execution.result)
    assert execution.cycles == design.cycles == execution.timeline.end


@needs_compiler
@pytest.mark.parametrize("name", UNSKEWED)
def test_c_equals_numpy(name):
    design, reference = WORKLOADS[name]
    inputs = design.sample_inputs()
    np.testing.assert_allclose(design.run_c(*inputs), reference(*inputs), rtol=1e-5)


@needs_nvrtc
@pytest.mark.parametrize("name", UNSKEWED)
def test_cuda_equals_numpy(name):
    design, reference = WORKLOADS[name]
    inputs = design.sample_inputs()
    np.testing.assert_allclose(design.run_cuda(*inputs), reference(*inputs), rtol=1e-5)


@pytest.mark.parametrize("case", SCALESIM, ids=lambda case: "-".join(map(str, case.values())))
def test_cycles_match_scalesim(case):
    design = sy.gemm(case["M"], case["N"], case["K"], (case["rows"], case["cols"]), case["dataflow"])
    assert design.cycles == design.execute(*design.sample_inputs()).cycles == case["total_cycles"] + 1


@pytest.mark.parametrize("seed", range(12))
def test_any_gemm_follows_the_textbook_formula(seed):
    random = np.random.default_rng(seed)
    m, n, k = random.integers(1, 40, size=3)
    rows, columns = random.integers(1, 9, size=2)
    a, b = random.integers(-99, 99, (m, k), np.int8), random.integers(-99, 99, (k, n), np.int8)
    for dataflow, (down, across, steps) in {
        "os": (m, n, k),
        "ws": (k, n, m + rows),
        "is": (k, m, n + rows),
    }.items():
        design = sy.gemm(m, n, k, array=(rows, columns), dataflow=dataflow)
        assert design.cycles == -(-down // rows) * -(-across // columns) * (steps + rows + columns - 2)
        np.testing.assert_array_equal(design.run(a, b), a.astype(int) @ b)


@pytest.mark.parametrize("dataflow", ["popa", "skewed"])
@pytest.mark.parametrize("size", [1, 2, 9])
def test_workloads_are_legal_at_awkward_sizes(dataflow, size):
    for design in (
        sy.pairhmm(1, 1, size, size, (2, 3), dataflow),
        sy.gbmv(size, 5, size, 0, 3, dataflow, vector=1),
        sy.gemv(size, size, dataflow=dataflow),
        sy.conv2d(1, size, 3, 3, size, kernel=1, array=2, dataflow=dataflow),
    ):
        assert design.execute(*design.sample_inputs()).cycles == design.cycles


def test_published_throughput_and_dsps():
    table = sy.published().set_index(["kernel", "device"])
    assert table.loc[["gemm", "conv"], "error"].abs().max() < 0.03
    assert table.loc["pairhmm", "error"].abs().max() < 0.08
    assert table.index[table["note"] == "unexplained"].tolist() == [("capsule", "Stratix 10")]
    np.testing.assert_allclose(table["dsps"], table["published_dsps"], rtol=0.03)


def test_a_nan_reaches_only_its_own_row():
    design = sy.gemm(5, 5, 5, array=(4, 4), dataflow="ws")
    a, b = design.sample_inputs()
    a[4, 0] = np.nan
    np.testing.assert_allclose(design.run(B=b, A=a.T.copy().T), a @ b, rtol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: sy.gemm(0, 4, 4), "m must be at least 1"),
        (lambda: sy.gemm(4, 4, 4, array=(4, 4, 4)), "two numbers"),
        (lambda: sy.gemm(4, 4, 4, dataflow="row"), "os, ws, is, popa"),
        (lambda: sy.conv2d(1, 1, 2, 2, 1), "larger than the image"),
        (lambda: sy.gemm(2, 2, 3).run(np.ones((3, 2)), np.ones((3, 2))), r"A has shape \(3, 2\)"),
        (lambda: sy.gemm(2, 2, 2).run(np.ones((2, 2))), "takes 2 arrays"),
        (lambda: sy.gemm(1, 1, 1).run([[1j]], [[1]]), "real numbers"),
        (lambda: sy.gemm(1, 1, 1).run(A=[[1]], D=[[1]]), "Unknown input"),
        (lambda: sy.gemm(8192, 8192, 8192).run(None, None), "past the limit.*run_c"),
        (lambda: sy.gemm(1 << 30, 1 << 30, 1 << 30).cycles, "smaller sizes"),
    ],
)
def test_bad_arguments_are_named(attempt, message):
    with pytest.raises(kv.KernelvizError, match=message):
        attempt()
