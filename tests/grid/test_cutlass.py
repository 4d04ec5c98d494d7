import random

import pytest

import kernelviz as kv
from kernelviz.grid import Cutlass, cutlass_sm90, plan
from tests.grid.checks import assert_sound, cases

TILE = (128, 128, 64)


@pytest.mark.parametrize("case", cases("cutlass_sm90"), ids=lambda case: case["name"])
def test_the_output_of_the_real_scheduler(case):
    result, expected = cutlass_sm90(**case["input"]), case["expected"]
    found = {key: getattr(result, key) for key in expected}
    found["work"] = [[list(item) for item in block] for block in result.work]
    assert found == expected
    loads = [sum(item[3] for item in block) for block in expected["work"]]
    assert result.busiest == loads.index(max(loads))


@pytest.mark.parametrize("mode", ["Heuristic", "DataParallel", "SplitK", "StreamK"])
def test_every_step_runs_once_and_no_wait_deadlocks(mode):
    pick = random.Random(mode)
    for _ in range(80):
        result = cutlass_sm90(
            (pick.randint(1, 1200), pick.randint(1, 1200), pick.randint(1, 2600)),
            TILE,
            pick.choice([4, 7, 16, 38, 132]),
            mode=mode,
            max_swizzle=pick.choice([1, 1, 2, 4, 8]),
            raster=pick.choice(["Heuristic", "AlongM", "AlongN"]),
            splits=pick.choice([1, 1, 3]) if mode in ("Heuristic", "SplitK") else 1,
            cluster=pick.choice([(1, 1), (2, 1), (1, 2), (2, 2)]),
            batch=pick.choice([1, 1, 2]),
        )
        assert_sound(result)


def test_a_cluster_numbers_its_blocks_across_the_raster_first():
    def first_cluster(raster):
        work = cutlass_sm90((512, 512, 64), TILE, 4, cluster=(2, 2), raster=raster).work
        return [block[0][:2] for block in work]

    assert first_cluster("AlongN") == [(0, 0), (1, 0), (0, 1), (1, 1)]
    assert first_cluster("AlongM") == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_clusters_of_four_leave_two_sms_of_each_gpc_idle_unless_the_count_is_given():
    def grid(**options):
        return cutlass_sm90((8192, 8192, 64), TILE, 132, cluster=(2, 2), **options).grid

    assert grid() == 7 * 16 + 4
    assert grid(max_active_clusters=32) == 128
    assert grid(max_active_clusters=34) == grid()


@pytest.mark.parametrize("argument", ["split", "order"])
def test_the_scheduler_is_a_split_or_an_order(argument):
    expected = cutlass_sm90((896, 2432, 4096), TILE, 132, mode="StreamK", max_swizzle=2)
    assert plan((7, 19), 64, 132, **{argument: Cutlass("StreamK", max_swizzle=2)}).work == expected.work


def test_what_the_scheduler_overrules_is_named():
    with pytest.warns(kv.KernelvizWarning, match="ignores order='morton'"):
        plan((4, 4), 8, 4, split="cutlass", order="morton")
    with pytest.warns(kv.KernelvizWarning, match="refuses splits=2"):
        cutlass_sm90((512, 512, 512), TILE, 4, mode="StreamK", splits=2)
    with pytest.raises(kv.KernelvizError, match="just one"):
        plan((4, 4), 8, 4, split=Cutlass("StreamK"), order=Cutlass("SplitK"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": "Stream"}, "Did you mean 'StreamK'"),
        ({"cluster": (3, 1)}, "1, 2, 4, 8 or 16"),
        ({"mnk": (10**7, 10**7, 64)}, "past the limit"),
        ({"tile": (128, 128)}, r"must be \(m, n, k\)"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(kv.KernelvizError, match=message):
        cutlass_sm90(**{"mnk": (512, 512, 512), "tile": TILE, "sms": 132, **change})
