"""Marks for tests that need the cuda extra, and a short way to run a kernel."""

import functools
import importlib.util

import pytest

import kernelviz as kv
from kernelviz.simt import has_compiler

needs_llvm = pytest.mark.skipif(not importlib.util.find_spec("llvmlite"), reason="needs the cuda extra")
needs_nvrtc = pytest.mark.skipif(not has_compiler(), reason="needs the cuda extra, with NVRTC")
compiled = functools.cache(kv.cuda_kernel)
