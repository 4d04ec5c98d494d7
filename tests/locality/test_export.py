import re

import numpy as np
import pytest

import kernelviz as kv
from kernelviz import locality


@pytest.fixture(scope="module")
def placement():
    return locality.place(locality.stencil((80, 144)), kv.gpu("A100", sms=4), "kway", resident=2)


def listed(header, name):
    return [int(number) for number in re.search(rf"{name}\[.*\] = \{{([^}}]*)\}}", header)[1].split(",")]


def test_the_table_has_a_row_for_each_sm(placement, tmp_path):
    table = np.load(placement.save(tmp_path / "table.npy"))
    assert (table.dtype, table.shape) == (np.int32, (4, 12))
    assert [row[row >= 0].tolist() for row in table] == placement.blocks


def test_the_header_holds_the_queues_and_the_remap(placement, tmp_path):
    header = placement.save(tmp_path / "table.h", name="heat").read_text()
    queues = np.split(listed(header, "heat_queue"), listed(header, "heat_first")[1:-1])
    assert [queue.tolist() for queue in queues] == placement.blocks
    order = listed(header, "heat_order")
    assert [order[sm::4] for sm in range(4)] == placement.blocks
    assert "#define HEAT_BLOCKS 45" in header
    assert "persistent kernel" in header


@pytest.mark.parametrize("name", ["", "2d", "a b", "x */ int y;", None])
def test_a_name_that_is_not_c_is_refused(placement, name):
    with pytest.raises(kv.KernelvizError, match="C identifier"):
        placement.header(name)
