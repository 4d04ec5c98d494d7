import json

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.simt import example
from tests.simt.support import compiled, needs_llvm, needs_nvrtc

pytestmark = needs_llvm


def reduction():
    args = (np.ones(1024, np.float32), np.zeros(1, np.float32), 1024)
    return kv.explore(compiled(example("reduce"), "divergent"), grid=4, block=256, args=args), args


def test_the_grid_follows_the_block_size_and_the_arguments_stay_untouched():
    explorer, args = reduction()
    explorer.set(block_x=64, kernel="shuffle")
    assert (explorer.run.grid, explorer.run.kernel.name) == ((16, 1, 1), "shuffle")
    assert (explorer.run.args[1][0], args[1][0]) == (1024, 0)


def test_the_block_follows_a_template_parameter_and_every_tab_draws():
    a = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    trace = compiled(example("transpose"), "tiled<32, 0>").trace((2, 2), (32, 32), (a, np.zeros_like(a), 64))
    explorer = kv.explore(trace)
    assert explorer.run.bank_conflicts > 0
    explorer.set(PAD=1)
    assert explorer.run.bank_conflicts == 0
    explorer.set(TILE=16)
    assert (explorer.run.grid, explorer.run.block) == ((4, 4, 1), (16, 16, 1))
    for tab in explorer.tabs:
        explorer.show(tab)
        assert explorer.error is None
    exec(explorer.code(), scope := {"kv": kv})
    assert scope["result"].lines.equals(explorer.run.lines)
    assert (scope["result"].args[1] == a.T).all()


@needs_nvrtc
def test_formulas_constants_and_structs_survive_a_saved_view(tmp_path):
    source = """struct Out { int* data; };
    __constant__ int gain;
    template <int ITEMS> __global__ void k(Out out, short n) {
        for (int i = 0; i < ITEMS; i++) out.data[(blockIdx.x * ITEMS + i) * blockDim.x + threadIdx.x] = gain * n;
    }"""
    kernel = kv.cuda_kernel(source, "k<2>", constants={"gain": np.int32(3)})
    args = ({"data": np.zeros(256, np.int32)}, np.int16(5))
    explorer = kv.explore(kernel, "A100", grid="256 / (ITEMS * block_x)", block=32, args=args)
    explorer.set(ITEMS=4)
    explorer.save_view(path := tmp_path / "view.json")
    exec(explorer.code(), scope := {"kv": kv})
    for trace in (kv.open_view(path).run, scope["result"]):
        assert (trace.grid, trace.gpu.name) == ((2, 1, 1), "A100")
        assert (trace.args[0]["data"] == 15).all()
    explorer.set(ITEMS=3)
    assert "Out of bounds" in str(explorer.error)
    document = json.loads(path.read_text())
    document["subject"]["options"] = ["--pre-include=other.h"]
    path.write_text(json.dumps(document))
    with pytest.raises(kv.KernelvizError, match="may not pass"):
        kv.open_view(path)


def test_a_kernel_needs_its_launch():
    with pytest.raises(kv.KernelvizError, match="grid=64, block=256"):
        kv.explore(compiled(example("reduce"), "divergent"))
