import itertools

import pytest

from kernelviz.grid import Grouped, plan
from tests.grid.checks import cases

SHAPES = list(itertools.product([1, 2, 3, 5, 8, 13, 16, 37], repeat=2))


def visits(tiles, order, **options):
    return [block[0][:2] for block in plan(tuple(tiles), 1, 4, order=order, **options).work]


@pytest.mark.parametrize("case", cases("triton_order"))
def test_the_orders_of_tritons_tutorials(case):
    given = case["input"]
    rows, columns = given["tiles"]
    formula = "raw" if "raw" in given.get("formula", "") else "offset"
    order = visits(given["tiles"], Grouped(given["group_m"], formula))
    first = order[: given.get("first")]
    panels = len({m for m, _ in first}) + len({n for _, n in first})
    found = {
        "distinct_block_loads": panels * given.get("k_blocks", 1),
        "pid_of_tile": [[order.index((m, n)) for n in range(columns)] for m in range(rows)],
        "tile_of_pid": [list(tile) for tile in order],
    }
    assert case["expected"] == {key: found[key] for key in case["expected"]}


@pytest.mark.parametrize(
    ("order", "key"),
    [
        ("row", lambda m, n: (m, n)),
        ("column", lambda m, n: (n, m)),
        ("grouped", lambda m, n: (m // 3, n, m)),
        ("morton", lambda m, n: list(zip(f"{m:08b}", f"{n:08b}", strict=True))),
    ],
)
def test_an_order_is_a_sort_by_its_definition(order, key):
    for rows, columns in SHAPES:
        tiles = itertools.product(range(rows), range(columns))
        assert visits((rows, columns), order, group=3) == sorted(tiles, key=lambda tile: key(*tile))


def test_each_tile_of_a_hilbert_curve_touches_the_one_before():
    for shape in SHAPES:
        order = visits(shape, "hilbert")
        assert len(set(order)) == shape[0] * shape[1]
        assert all(max(abs(a[0] - b[0]), abs(a[1] - b[1])) == 1 for a, b in itertools.pairwise(order))


@pytest.mark.parametrize("side", [2, 4, 8])
def test_a_hilbert_curve_fills_one_square_before_the_next(side):
    squares = [(m // side, n // side) for m, n in visits((16, 16), "hilbert")]
    assert len(list(itertools.groupby(squares))) == (16 // side) ** 2


def test_group_counts_tiles_when_there_are_clusters():
    first_column = visits((8, 2), "grouped", group=4, cluster=(2, 1))[:5]
    assert first_column == [(0, 0), (1, 0), (2, 0), (3, 0), (0, 1)]
