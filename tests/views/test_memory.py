import gc
import weakref

import pytest

import kernelviz as kv
from kernelviz import views


@pytest.mark.parametrize("size", [1024, 16384])
def test_a_drawing_frees_its_timeline_without_the_cycle_collector(size):
    gc.disable()
    try:
        timeline = kv.simulate(kv.gemm(size, size, 256), "H100").sms
        alive = weakref.ref(timeline)
        drawing = views.draw(timeline, None, None, 800, 300)
        drawing.to_json()
        del timeline, drawing
        assert alive() is None
    finally:
        gc.enable()
