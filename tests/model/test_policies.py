import itertools

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.grid import POLICIES, Cutlass, Sieve
from kernelviz.model.policies import policy_cost, policy_curves, policy_map, policy_sieve

KERNEL = kv.gemm(1024, 1536, 8192, tile=(128, 256, 64), stages=4)
FEW = ("data_parallel", "stream_k:2")


def simulated(size, policy, **knobs):
    return kv.simulate(kv.gemm(*size, tile=(128, 256, 64), stages=4, split=policy, **knobs), "H100")


@pytest.mark.parametrize("along", "mnk")
def test_each_point_of_a_curve_is_a_simulation(along):
    chart = policy_curves(KERNEL.replace(batch=2), "H100", along=along, sizes=[3000, 512], policies=FEW)
    assert [(series.name, series.x) for series in chart.series] == [(name, [512, 3000]) for name in FEW]
    for series in chart.series:
        sizes = [{"m": 1024, "n": 1536, "k": 8192, along: side}.values() for side in series.x]
        assert series.y == pytest.approx([simulated(size, series.name, batch=2).tflops for size in sizes])


def test_data_parallel_drops_at_each_new_wave_and_stream_k_does_not():
    plain, hybrid = policy_curves(KERNEL.replace(n=4096), "H100", policies=FEW).series
    waves = np.ceil(np.array(plain.x) // 128 * 16 / 132)
    assert waves.max() >= 4
    assert ((np.diff(plain.y) < 0) == (np.diff(waves) > 0)).all()
    assert np.ptp(hybrid.y[waves > 1]) < 0.5 * np.ptp(plain.y[waves > 1])


def test_the_map_shows_the_fastest_policy():
    m, n = [128, 1152, 4224], [256, 4096]
    chart = policy_map(KERNEL, "H100", m=m, n=n, margin=0)
    assert (list(chart.y), list(chart.x)) == (m, n)
    for row, column in np.ndindex(3, 2):
        fastest = min(POLICIES, key=lambda policy: simulated((m[row], n[column], 8192), policy).time_us)
        assert chart.categories[int(chart.values[row, column])] == fastest


def test_a_near_tie_goes_to_the_earlier_policy():
    def winner(margin):
        return policy_map(KERNEL, "H100", m=[1152], n=[4096], policies=FEW, margin=margin).values.item()

    assert (winner(0.01), winner(1)) == (1, 0)


def test_the_sieve_gives_the_models_winner_whether_or_not_it_has_seen_the_size(tmp_path):
    tuned = list(itertools.product([128, 1152], [1024, 4096], [512, 8192]))
    path = policy_sieve(KERNEL, "H100", tuned).save(tmp_path / "sieve.json")
    sieve = Sieve.load(path, policy_cost(KERNEL, "H100"))
    for size in [*tuned, (1280, 4096, 8192)]:
        choice = sieve.choose(size)
        assert choice.seen == (size in tuned)
        assert choice.policy == min(POLICIES, key=lambda policy: simulated(size, policy).time_us)
    assert "H100" in sieve.label


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("split", ["data_parallel", "split_k:2", "stream_k", "cutlass"])
def test_a_filled_in_kernel_does_not_pass_its_launch_to_other_policies(split):
    cost = policy_cost(kv.simulate(KERNEL.replace(split=split), "H100").kernel, "H100")
    for policy in (*FEW, "split_k:2", "cutlass"):
        assert cost((2000, 4096, 1024), policy) == simulated((2000, 4096, 1024), policy).time_us


def test_the_cutlass_policy_is_the_kernels_own_scheduler():
    scheduler, size = Cutlass("DataParallel", max_swizzle=8), (1152, 2304, 4096)
    cost = policy_cost(KERNEL.replace(order=scheduler), "H100")
    assert cost(size, "cutlass") == simulated(size, scheduler).time_us != simulated(size, "cutlass").time_us


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: policy_curves(kv.attention(seq=1024, head_dim=64, heads=1), "H100"), "on a GEMM"),
        (lambda: policy_curves(KERNEL.replace(stages=9), "H100"), "does not fit"),
        (lambda: policy_curves(KERNEL, "H100", along="batch"), "Unknown side"),
        (lambda: policy_curves(KERNEL, "H100", sizes=itertools.count(1)), "got more"),
        (lambda: policy_curves(KERNEL, "H100", policies="stream_k"), "must be a list"),
        (lambda: policy_map(KERNEL, "H100", m=range(1, 999), n=range(1, 999)), "number of simulations"),
        (lambda: policy_sieve(KERNEL, "H100", [(10**7, 10**7, 64)]), "number of tiles"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(kv.KernelvizError, match=message):
        call()
