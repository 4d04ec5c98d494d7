"""Python that makes each explorer, with kernelviz imported as kv. Tests move every control of each."""

EXPLORERS = {
    "gemm": "kv.explore(kv.gemm(4096, 4096, 4096), 'H100')",
    "attention": "kv.explore(kv.attention(seq=4096, head_dim=128, heads=16), 'H100')",
    "systolic": "kv.explore(kv.systolic.gemm(14, 12, 16, array=(4, 4)))",
}
