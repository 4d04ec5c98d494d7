import itertools
import json
import math
import zlib

import pytest

import kernelviz as kv
from kernelviz.grid import POLICIES, Sieve

SIZES = list(itertools.product(range(128, 1408, 128), repeat=3))
CSV = "m,n,k,policy\n128,4096,4096,stream_k\n4096,4096,1024,data_parallel\n256,256,16384,split_k:4\n"
WINNERS = {(128, 4096, 4096): "stream_k", (4096, 4096, 1024): "data_parallel", (256, 256, 16384): "split_k:4"}

# Written by release 0.1.0. Every later release must give the same answers from it.
FORMAT_1 = {
    "kind": "sieve",
    "format": 1,
    "label": "",
    "sizes": 2,
    "winners": 2,
    "false_positives": 0,
    "filters": [
        {"name": "seen", "hashes": 30, "bits": "cqIADqRQXFErwMSlhYLK"},
        {"name": "data_parallel", "hashes": 10, "bits": "KQMIAAVE"},
        {"name": "stream_k", "hashes": 10, "bits": "BoQAlAEQ"},
    ],
    "check": "ee7c7bc05fd1b3b0",
}


def cost(size, policy):
    return zlib.crc32(f"{size} {policy}".encode())


def winner(size):
    return min(POLICIES, key=lambda policy: cost(size, policy))


@pytest.fixture(scope="module")
def sieve():
    return Sieve.from_sweep(SIZES, cost, false_positive_rate=0.05, label="H100 <bf16>")


def test_no_winner_is_dropped(sieve):
    for size in SIZES:
        choice = sieve.choose(size)
        assert (choice.policy, choice.seen) == (winner(size), True)


def test_the_report_agrees_with_a_count(sieve):
    left, report = sum(len(sieve.candidates(size)) for size in SIZES), sieve.report()
    assert report.removed == pytest.approx(1 - left / 8000)
    assert report.false_positives == left - 1000 > 0
    assert report.false_positive_rate == (left - 1000) / 7000 < 0.05
    assert report.bytes < 7 * 1000


def test_the_cost_function_decides_for_a_new_size(sieve):
    for m, n, k in SIZES:
        choice = sieve.choose((m + 1, n, k))
        assert (choice.seen, choice.candidates, choice.policy) == (False, POLICIES, winner(choice.size))
    assert "has not seen" in str(choice)


def test_a_saved_sieve_comes_back_without_its_cost_function(sieve, tmp_path):
    path = sieve.save(tmp_path / "sieve.json")
    assert Sieve.load(path) == sieve
    assert Sieve.load(path, cost).choose((1, 2, 3)).policy == winner((1, 2, 3))
    with pytest.raises(kv.KernelvizError, match=r"has not seen .* Pass cost="):
        Sieve.load(path).choose((1, 2, 3))


def test_format_1_stays_readable(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(FORMAT_1))
    old = Sieve.load(tmp_path / "old.json")
    assert [old.candidates(size) for size in SIZES[:2]] == [("stream_k",), ("data_parallel",)]
    assert not old.seen(SIZES[2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "Upgrade kernelviz"),
        ({"kind": "view"}, "another kind of file"),
        ({"filters": FORMAT_1["filters"][:2]}, "checksum"),
        ({"filters": None}, "not an intact sieve"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, change, message):
    (tmp_path / "sieve.json").write_text(json.dumps(FORMAT_1 | change))
    with pytest.raises(kv.KernelvizError, match=message):
        Sieve.load(tmp_path / "sieve.json")


def test_a_policy_that_cannot_run_is_passed_over():
    def refusing(size, policy):
        if policy == "data_parallel":
            raise kv.InfeasibleError("It does not fit.")
        return 1 if size[0] == 1 else math.inf

    assert Sieve.from_sweep([(1, 1, 1)], refusing).candidates((1, 1, 1)) == ("stream_k",)
    with pytest.raises(kv.InfeasibleError, match="It does not fit"):
        Sieve.from_sweep([(2, 1, 1)], refusing)


@pytest.mark.parametrize(
    ("sizes", "function", "message"),
    [
        ([], cost, "got none"),
        (itertools.repeat((1, 1, 1)), cost, "got more"),
        ([(1, 1)], cost, r"must be \(m, n, k\)"),
        ([(1, 1, 1)], "H100", "must be a function"),
        ([(1, 1, 1)], lambda size, policy: math.nan, "nan"),
    ],
)
def test_a_bad_sweep_names_the_cause(sizes, function, message):
    with pytest.raises(kv.KernelvizError, match=message):
        Sieve.from_sweep(sizes, function)


def from_text(tmp_path, text):
    (tmp_path / "winners.csv").write_bytes(text.encode())
    return Sieve.from_csv(tmp_path / "winners.csv")


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n\r\n").upper(),
        "Measured on Friday\n\n" + CSV.replace(",", ";"),
        CSV.replace(",", "\t").replace("policy", "Winner"),
        CSV.replace("128,", "1.28E+02,").replace("1024", "1024.0"),
        CSV + "# second run\n" + CSV,
    ],
)
def test_measured_winners_as_people_save_them(tmp_path, text):
    sieve = from_text(tmp_path, text)
    assert {size: sieve.choose(size).policy for size in WINNERS} == WINNERS
    assert sieve.report().sizes == 3


def test_two_winners_of_one_size_are_both_kept(tmp_path):
    sieve = from_text(tmp_path, CSV + "128,4096,4096,stream_k:2\n")
    assert sieve.candidates((128, 4096, 4096)) == ("stream_k", "stream_k:2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("m,n,k,policy\n", "no rows"),
        (CSV.replace("1024", "1.024"), "line 3: k is '1.024'"),
        (CSV.replace("16384", "1.64E+04"), "line 4: .* may be rounded"),
        (CSV.replace("1024", "1,024"), "line 3 has more cells"),
        (CSV.replace("stream_k", "fastest"), "line 2: Unknown split"),
        (CSV.replace("128", "n/a"), "line 2: m has no value"),
    ],
)
def test_a_bad_csv_names_the_line(tmp_path, text, message):
    with pytest.raises(kv.KernelvizError, match=message):
        from_text(tmp_path, text)
