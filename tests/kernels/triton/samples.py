"""Where the sample TTIR is, and a way to write a small kernel by hand."""

from pathlib import Path

from kernelviz.files import bundled

FOLDER = bundled("data") / "triton"
EVERYTHING = sorted((Path(__file__).parent / "ttir").glob("*.ttir"))


def sample(name, version="3.9"):
    return FOLDER / version / f"{name}.ttir"


def module(*lines):
    """A kernel with these lines after a load of %x, which is line 6."""
    head = [
        "module {",
        "tt.func public @mine(%P: !tt.ptr<f32> {tt.divisibility = 16 : i32}, %N: i32) {",
        "%r = tt.make_range {end = 4096 : i32, start = 0 : i32} : tensor<4096xi32>",
        "%b = tt.splat %P : !tt.ptr<f32> -> tensor<4096x!tt.ptr<f32>>",
        "%p = tt.addptr %b, %r : tensor<4096x!tt.ptr<f32>>, tensor<4096xi32>",
        "%x = tt.load %p : tensor<4096x!tt.ptr<f32>>",
    ]
    return "\n".join([*head, *lines, "tt.return", "}", "}"])
