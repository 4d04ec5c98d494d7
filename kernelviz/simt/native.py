"""Turns a program into machine code with LLVM."""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernelviz.errors import KernelvizError, import_extra
from kernelviz.simt import floats, integers, recorder, scheduler, values, warps  # noqa: F401 (they hold rules)
from kernelviz.simt.emit import Unit
from kernelviz.simt.lanes import Build
from kernelviz.simt.linking import Program
from kernelviz.simt.memory import Group
from kernelviz.simt.regions import Form, Plan

_LOCK = threading.RLock()


@dataclass(frozen=True, eq=False)
class Native:
    """A compiled kernel. `run` takes the address of a frame, and `library` keeps its code alive."""

    plan: Plan
    origins: Mapping[str, int]
    sites: list[Group]
    frame_bytes: int
    run: Callable[[int], int]
    library: Any


@functools.cache
def _llvm() -> tuple[Any, Any, Any]:
    llvm = import_extra("llvmlite.binding", "cuda", "Running a CUDA kernel")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    return llvm, machine, llvm.create_lljit_compiler(machine, suppress_errors=True)


def _library(unit: Unit, symbol: str, numbers: Any = iter(range(1 << 62))) -> Any:  # noqa: B008
    with _LOCK:
        llvm, machine, jit = _llvm()
        try:
            module = llvm.parse_assembly(str(unit), llvm.create_context())
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            options = llvm.create_pipeline_tuning_options(speed_level=2)
            options.loop_vectorization, options.loop_unrolling = True, False
            passes = llvm.create_pass_builder(machine, options)
            passes.getModulePassManager().run(module, passes)
            builder = llvm.JITLibraryBuilder().add_object_img(machine.emit_object(module))
            return builder.add_current_process().export_symbol(symbol).link(jit, f"kernel{next(numbers)}")
        except RuntimeError as error:
            raise KernelvizError(
                f"LLVM refused the kernel. Check the types in any PTX that you wrote. {error!s:.400}"
            ) from error


@functools.cache
def _helper(symbol: str) -> Any:
    {"meet": warps.write_meeting, "record": recorder.write_recorder}[symbol](unit := Unit())
    return _library(unit, symbol)


def helper_address(symbol: str) -> int:
    """The address of "meet" or "record", which all kernels share."""
    with _LOCK:
        return int(_helper(symbol)[symbol])


def compile_program(
    program: Program, form: Form, pointer_rows: Mapping[int, int], fixed: Mapping[int, int], traced: bool
) -> Native:
    """Collapse `program` into `form` and compile it. Both mappings go from a pointer parameter's offset: to
    its row, and to its address if that is the row's own.
    """
    build = Build(Plan(program, form), values.origins(program, pointer_rows), fixed, traced)
    frame_bytes = scheduler.write_kernel(build)
    library = _library(build.unit, "run")
    run = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(library["run"])
    return Native(build.plan, build.origins, build.sites, frame_bytes, run, library)
