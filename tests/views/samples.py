"""A chart of every kind, made with no engine."""

import numpy as np
import pandas as pd

from kernelviz.charts import Bars, Heatmap, Listing, Network, Plot, Series, Table
from kernelviz.timeline import Bracket, Timeline

COLUMNS = ["lane", "start", "end", "label", "kind"]
AWKWARD = ["<script>alert(1)</script>", "=1+1", "$x_1$", "a & b %{x}", r"[50%] \end{tabular} ^~#"]


def timeline(*rows, **fields):
    return Timeline(pd.DataFrame(rows, columns=COLUMNS), **fields)


def warps(iterations=8):
    """Two groups that take turns on the tensor cores, with loads that overlap."""
    rows = []
    for turn in range(iterations):
        at = 2048 * turn
        for offset, name in ((0, "K"), (1024, "V")):
            rows.append(("TMA", at + offset, at + offset + 1400, f"load {name}", "load", turn))
        for group in (0, 1):
            lane, start = f"consumer {group}", at + 1400 + 1024 * group
            steps = [(0, 512, "QK", "mma"), (512, 760, "max", "math"), (760, 1300, "exp", "exp")]
            steps += [(1300, 1536, "wait V", "stall"), (1536, 2048, "PV", "mma")]
            for begins, ends, label, kind in steps:
                lanes = [lane, *{"mma": ["tensor cores"], "exp": ["SFU"]}.get(kind, [])]
                rows += [(each, start + begins, start + ends, label, kind, turn) for each in lanes]
    groups, units = ("consumer 0", "consumer 1"), ("TMA", "tensor cores", "SFU")
    return Timeline(
        pd.DataFrame(rows, columns=[*COLUMNS, "iteration"]),
        lanes=(*groups, *units),
        sections={"Groups": groups, "Units": units},
        brackets=(Bracket(0, 3448, "prologue"), Bracket(3448, 5496, "II = 2,048")),
        view=(0, 8000),
        title="Attention, ping-pong",
    )


def sms(count=1_000, lanes=132, seed=0):
    """Tiles of uneven length, back to back on each SM, each followed by its epilogue."""
    each = -(-count // lanes)
    is_tile = np.arange(each) % 2 == 0
    lengths = np.random.default_rng(seed).uniform(0.9, 1.1, (lanes, each)) * np.where(is_tile, 10, 1.5)
    end = lengths.cumsum(axis=1)
    start = np.column_stack([np.zeros(lanes), end[:, :-1]])
    names = [f"SM {lane}" for lane in range(lanes)]
    kinds = pd.Categorical.from_codes(np.repeat(~is_tile, lanes).astype(int), ["mma", "epilogue"])
    columns = {"lane": pd.Categorical.from_codes(np.tile(np.arange(lanes), each), names)}
    columns |= {"start": start.T.ravel(), "end": end.T.ravel(), "label": kinds, "kind": kinds}
    frame = pd.DataFrame(columns | {"block": np.arange(each * lanes)})
    return Timeline(frame.iloc[:count], unit="us", lanes=tuple(names))


def roofline():
    intensity = np.geomspace(1, 4096, 50)
    series = [
        Series("DRAM", intensity, np.minimum(3.35 * intensity, 989)),
        Series("L2", intensity, np.minimum(5.5 * intensity, 989), "dashed"),
        Series("kernels", [60, 1300], [170, 700], "points", ["decode", "GEMM"]),
    ]
    return Plot(series, "FLOP a byte", "TFLOP/s", log_x=True, log_y=True, title="Roofline")


def graph(labels=("load K", "QK", "softmax", "load V", "PV")):
    nodes = pd.DataFrame({"x": [0, 1, 2, 2, 3], "y": [0, 0, 0, 1, 0], "label": labels})
    nodes["group"] = ["load", "mma", "exp", "load", "mma"]
    rows = [(0, 1, "", False), (1, 2, "512", False), (2, 4, "", False), (3, 4, "", False)]
    edges = pd.DataFrame(
        [*rows, (4, 1, "+1", True), (4, 4, "+1", True)], columns=["source", "target", "label", "dashed"]
    )
    return Network(nodes, edges.assign(highlight=[False, True, True, False, True, False]), directed=True)


def every_kind():
    sizes = [256, 512, 1024, 2048, 4096, 8192]
    grid = np.add.outer(np.arange(6.0), np.arange(6.0))
    table = pd.DataFrame(
        {"roles": ["unified", "ping-pong"], "TFLOP/s": [512.25, 648.0], "fits": [True, False]}
    )
    return {
        "warps": warps(),
        "sms": sms(),
        "plot": roofline(),
        "bars": Bars(["round robin", "k-way partition"], {"L1": [0.31, 0.52], "L2": [0.7, 0.84]}, "Hit rate"),
        "heatmap": Heatmap(np.where(grid == 3, np.nan, 61.5 * grid), sizes, sizes, "N", "M", "TFLOP/s"),
        "categories": Heatmap(
            grid // 4, sizes, sizes, "N", "M", categories=["data-parallel", "split-K", "Stream-K"]
        ),
        "network": graph(),
        "table": Table(table, title="Settings"),
        "listing": Listing(
            "for k in range(n):\n    wait(full[k])\n\n    mma(a, b)",
            {2: "sync", 4: "math"},
            {4: "512 cycles"},
            2,
        ),
    }


def awkward():
    """Every kind of chart, with text that some format would take for code wherever text can go."""
    first = AWKWARD[0]
    spans = timeline(*[(text, 0, 10, text, text) for text in AWKWARD], title=first)
    return {
        "timeline": spans.with_bracket(1, 6, "$x_1$").with_callout(9, "=1+1", "$y$ <b>"),
        "plot": Plot(
            [Series(text, [1, 2], [at, at + 1], labels=[text] * 2) for at, text in enumerate(AWKWARD)],
            first,
            "$x_1$",
        ),
        "bars": Bars(AWKWARD, {text: range(5) for text in AWKWARD[:3]}, first),
        "heatmap": Heatmap(np.eye(5), AWKWARD, AWKWARD, first, "$x_1$", categories=AWKWARD),
        "network": graph(AWKWARD),
        "table": Table(pd.DataFrame(dict.fromkeys(AWKWARD[:3], AWKWARD)), title=first),
        "listing": Listing("\n".join(AWKWARD), {1: first}, {2: first}),
    }
