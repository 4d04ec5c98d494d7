import itertools
import json
import random

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.grid import ORDERS, POLICIES, Cutlass, Grouped, StreamK, as_order, as_split, plan, to_data
from tests.grid.checks import assert_sound, cases, deadlocks, tiles_and_steps

SPLITS = (*POLICIES, "split_k:2", "split_k:3", "split_k:50")
DIRECTIONS = (StreamK(backwards=True), StreamK(2, backwards=False))
PAPER = {case["name"].partition(" (")[0]: case for case in cases("streamk_paper")}


@pytest.mark.parametrize(("order", "split"), list(itertools.product(ORDERS, SPLITS + DIRECTIONS)), ids=str)
def test_every_step_runs_once_and_no_wait_deadlocks(order, split):
    pick = random.Random(f"{order} {split}")
    for _ in range(25):
        cluster = pick.choice([(1, 1), (1, 1), (2, 1), (1, 2), (2, 2), (3, 1)])
        size = cluster[0] * cluster[1]
        persistent = pick.choice([None, True, False])
        takes_blocks = persistent is not False or "stream" in str(split).lower()
        result = plan(
            (pick.randint(1, 9), pick.randint(1, 9)),
            pick.choice([1, 2, 5, 13, 40]),
            pick.randint(size, 14),
            split=split,
            order=order,
            group=pick.randint(1, 5),
            persistent=persistent,
            blocks=pick.choice([None, size * pick.randint(1, 20)]) if takes_blocks else None,
            batch=pick.choice([1, 1, 3]),
            cluster=cluster,
            chiplets=pick.choice([1, 1, 2, 8]),
        )
        assert_sound(result)


def test_the_deadlock_check_finds_an_owner_that_waits_for_a_block_with_no_sm():
    assert deadlocks(block=[0, 1], owner=[0, 0], slots=1)
    assert not deadlocks(block=[0, 1], owner=[0, 0], slots=2)
    assert deadlocks(block=[0, 0, 1, 1], owner=[0, 2, 2, 0], slots=2)


def paper_plan(name):
    given = PAPER[name]["input"]
    names = {"dp": "data_parallel", "dp+1tile": "stream_k:1", "2tile+dp": "stream_k:2"}
    policy = given.get("policy", "stream_k")
    split = f"split_k:{given['splits']}" if policy == "split_k" else names.get(policy, policy)
    return plan(*tiles_and_steps(given), given["sms"], split=split, order="row")


@pytest.mark.parametrize("name", PAPER)
def test_the_figures_of_the_stream_k_paper(name):
    result, expected = paper_plan(name), PAPER[name]["expected"]
    steps = sorted(set(result.steps.tolist()))
    found = {
        "ctas": len(result.work),
        "g_best": len(result.work),
        "utilisation": pytest.approx(result.utilisation),
        "iters_per_cta": steps if name.startswith("fig 8") else steps[0],
        "first_k_offsets": [block[0][2] * PAPER[name]["input"]["tile"][2] for block in result.work],
        "sk_tiles": result.stream_k_tiles,
        "dp_tiles": result.jobs - result.stream_k_tiles,
        "tiles": result.jobs,
        "iters_per_tile": result.k_steps,
    }
    assert expected == {key: found[key] for key in expected}


@pytest.mark.parametrize("case", cases("ck_tile"), ids=lambda case: case["name"])
def test_the_partitions_of_ck_tile(case):
    tiles, k_steps = tiles_and_steps(case["input"])
    grid = case["input"]["grid"]
    result = plan(tiles, k_steps, grid, split="stream_k:2", order="row", blocks=grid)
    whole = result.jobs - result.stream_k_tiles
    steps = [
        [
            (m * tiles[1] + n) * k_steps + k
            for m, n, start, count in block
            for k in range(start, start + count)
        ]
        for block in result.work
    ]
    shared = [[step for step in block if step >= whole * k_steps] for block in steps]
    ranges = [[min(block), max(block) + 1] for block in shared if block]
    lengths = [end - start for start, end in ranges]
    found = {
        "sk_tiles": result.stream_k_tiles,
        "dp_tiles": whole,
        "sk_ctas": len(ranges),
        "total_sk_iters": sum(lengths),
        "iters_per_sk_cta": min(lengths, default=0),
        "iters_per_tile": result.k_steps,
        "extra_iters": sum(length > min(lengths) for length in lengths),
        "total_dp_iters": sum(map(len, steps)) - sum(lengths),
        "num_tiles": result.jobs,
        "sk_cta_iter_ranges": ranges,
    }
    assert case["expected"] == {key: found[key] for key in case["expected"]}


@pytest.mark.parametrize("waves", range(1, 7))
def test_a_hybrid_shares_the_leftover_and_one_wave_fewer_than_its_number(waves):
    result = plan((43, 1), 64, 5, split=f"stream_k:{waves}", blocks=5)
    assert result.stream_k_tiles == 3 + 5 * (waves - 1)
    assert np.ptp(result.steps) == 1


def test_the_block_with_the_first_step_owns_a_tile_unless_its_peers_might_not_start():
    def owning_blocks(sms):
        result = plan((1, 1), 32, sms, split="stream_k", blocks=4)
        return set(result.block[result.owner].tolist())

    assert (owning_blocks(sms=4), owning_blocks(sms=3)) == ({0}, {3})


def test_a_hybrid_runs_backwards_so_that_its_blocks_stay_at_two_k_offsets():
    def offsets(split):
        work = plan((9, 1), 64, 8, split=split, blocks=8).work
        steps = [[k for *_, start, count in block for k in range(start, start + count)] for block in work]
        return max(len(set(moment)) for moment in zip(*steps, strict=True))

    assert offsets("stream_k:2") == offsets(StreamK(backwards=True)) == 2
    assert offsets("stream_k") == offsets(StreamK(2, backwards=False)) == 8


def test_dearer_peers_shrink_the_grid():
    sizes = [plan((1, 1), 512, 108, split=StreamK(peer_cost=cost)).blocks for cost in (0.5, 8, 1000)]
    assert sizes == [32, 8, 1]


def test_a_persistent_grid_deals_the_same_order_in_turn():
    tiles = [block[0] for block in plan((5, 7), 4, 6, order="hilbert").work]
    assert plan((5, 7), 4, 6, order="hilbert", persistent=True).work == [
        tiles[block::6] for block in range(6)
    ]


@pytest.mark.parametrize("persistent", [False, True])
def test_each_chiplet_gets_consecutive_tiles(persistent):
    work = plan((1, 101), 4, 20, order="row", chiplets=8, persistent=persistent).work
    by_chiplet = [sorted(item[1] for block in work[chiplet::8] for item in block) for chiplet in range(8)]
    assert list(itertools.chain(*by_chiplet)) == list(range(101))


def test_batches_are_stacked_along_m():
    assert plan((2, 1), 3, 4, batch=2).work == [[(m, 0, 0, 3)] for m in range(4)]


def test_more_persistent_blocks_than_sms_take_two_rounds():
    too_many, enough = (plan((132, 119), 8, 119, blocks=blocks).utilisation for blocks in (132, 119))
    assert (too_many, enough) == (pytest.approx(132 / 238), 1)


@pytest.mark.parametrize("split", [*SPLITS, "cutlass"])
def test_width_gives_the_same_plan_again(split):
    first = plan((5, 3), 24, 12, split=split, cluster=(2, 1))
    again = plan((5, 3), 24, 12, split=split, cluster=(2, 1), blocks=first.width, persistent=first.persistent)
    assert again.work == first.work


def test_a_plan_cannot_be_changed():
    with pytest.raises(ValueError, match="read-only"):
        plan((2, 2), 4, 2).m[0] = 1


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (Grouped(4, "raw"), as_order),
        (StreamK(2, 1, 3), as_split),
        (Cutlass("StreamK", "AlongM", 4), as_split),
    ],
)
def test_objects_survive_json(value, read):
    assert read(json.loads(json.dumps(to_data(value)))) == value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tiles": (0, 4)}, "at least 1"),
        ({"tiles": 16}, r"must be \(m, n\)"),
        ({"tiles": (10**9, 10**9)}, "past the limit"),
        ({"tiles": (1000, 1000), "split": "split_k:8"}, "past the limit"),
        ({"k_steps": 2.5}, "whole number"),
        ({"split": "stream_k:7"}, "limit of 6"),
        ({"split": "split_k"}, "whole number after a colon"),
        ({"split": "streem_k"}, "Did you mean 'stream_k'"),
        ({"split": 2}, "A split is a name"),
        ({"order": "hilbrt"}, "Did you mean 'hilbert'"),
        ({"order": {"kind": "grouped", "grup": 2}}, "Did you mean 'group'"),
        ({"cluster": (4, 4)}, "smaller cluster"),
        ({"cluster": (2, 1), "blocks": 5}, "multiple of 2"),
        ({"persistent": False, "blocks": 5}, "persistent=True"),
        ({"persistent": "false"}, "True or False"),
        ({"fixup": "tree"}, "owner, atomic"),
    ],
)
def test_bad_input_names_the_cause(change, message):
    with pytest.raises(kv.KernelvizError, match=message):
        plan(**{"tiles": (4, 4), "k_steps": 8, "sms": 8, **change})
