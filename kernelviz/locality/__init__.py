"""Place thread blocks by the data they share, after PAVER (Tripathy et al., 2021). See docs/locality.md."""

from kernelviz.locality.footprints import Footprints, from_matrix
from kernelviz.locality.placement import Placement, compare, place
from kernelviz.locality.policies import POLICIES
from kernelviz.locality.sharing import Graph, graph
from kernelviz.locality.simulation import Steal, Traffic
from kernelviz.locality.sources import from_cuda, from_function
from kernelviz.locality.sparse import power_law, shuffled_mesh, spmv
from kernelviz.locality.workloads import convolution, naive_gemm, stencil, syrk, tiled_gemm

__all__ = [
    "POLICIES",
    "Footprints",
    "Graph",
    "Placement",
    "Steal",
    "Traffic",
    "compare",
    "convolution",
    "from_cuda",
    "from_function",
    "from_matrix",
    "graph",
    "naive_gemm",
    "place",
    "power_law",
    "shuffled_mesh",
    "spmv",
    "stencil",
    "syrk",
    "tiled_gemm",
]
