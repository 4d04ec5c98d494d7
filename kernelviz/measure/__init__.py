"""`kernelviz measure`: time our Triton kernels on a real GPU. It has no public Python names."""

__all__: list[str] = []
