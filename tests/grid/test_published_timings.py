"""Orders and splits, simulated and held against timings that others measured."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.grid import Cutlass
from tests.grid.checks import cases


def test_throughput_collapses_on_gb10_and_swizzle_restores_it():
    # The case gives achieved rates, so the clock is the one at which 48 SMs make 165 TFLOP/s.
    figures = {"sms": 48, "l2_bytes": 24 << 20, "dram_tb_s": 0.223, "dram_efficiency": 1}
    gb10 = kv.gpu("RTX5090", **figures, fp8_flops=1024, clock_ghz=165e3 / (48 * 1024))
    tflops, errors = {}, []
    for case in cases("l2_swizzle_gb10"):
        scheduler = Cutlass("DataParallel", max_swizzle=case["swizzle"])
        run = kv.simulate(kv.gemm(*case["mnk"], dtype="fp8", tile=(128, 128, 128), order=scheduler), gb10)
        tflops[*case["mnk"][:2], case["swizzle"]] = run.tflops
        errors.append(abs(run.tflops / case["measured_tflops"] - 1))
    assert np.mean(errors) < 0.15
    assert tflops[16384, 16384, 1] < 0.5 * tflops[4096, 16384, 1]
    assert tflops[16384, 16384, 8] > 0.9 * tflops[4096, 16384, 1]


def test_132_persistent_blocks_on_119_sms_take_two_rounds():
    """pytorch/pytorch#143988: about twice as long, and 1.1 times with 119 blocks."""
    kernel = kv.gemm(8192, 8192, 8192, tile=(128, 256, 64), persistent=True)
    alone = kv.simulate(kernel, "H100").time_us
    crowded = kv.gpu("H100", sms=119)
    too_many, enough = (kv.simulate(kernel.replace(blocks=n), crowded).time_us / alone for n in (132, 119))
    assert too_many == pytest.approx(2, abs=0.3)
    assert enough == pytest.approx(1.1, abs=0.05)


def test_the_speed_ups_of_cutlass_example_47():
    kernel = kv.gemm(2048, 2048, 2048, dtype="fp16", tile=(128, 128, 32), stages=4, warps=4)
    a100 = kv.gpu("A100", clock_ghz=1.005)
    plain, stream_k, split_k = (
        kv.simulate(kernel.replace(split=split), a100).time_us
        for split in ("data_parallel", "stream_k:2", "split_k:2")
    )
    assert stream_k < split_k < plain
    assert plain / stream_k == pytest.approx(1.20, abs=0.08)
    assert plain / split_k == pytest.approx(1.07, abs=0.08)
