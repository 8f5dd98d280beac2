"""WGSL for products of float32 matrices: a dense one in tiles, and a sparse one row by row."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from nonlin.codegen.gpu.schedule import ENTRY, Kernel

BLOCK = 4  # a thread of the dense product keeps a block of so many rows and columns in registers
ROW_THREADS = 64

_LOAD = """
fn four_of_{x}(first: i32, k: i32) -> vec4<f32> {{
    let inside = (vec4(first) + vec4(0, 1, 2, 3) < vec4(words.{count})) & vec4(k < words.depth);
    let at = words.{x} + k * words.{x}_{along} + (first + vec4(0, 1, 2, 3)) * words.{x}_{across};
    let safe = select(vec4(0), at, inside);
    return select(vec4(0.0), vec4({x}[safe.x], {x}[safe.y], {x}[safe.z], {x}[safe.w]), inside);
}}
"""

_TILED = """
var<workgroup> a_tile: array<array<vec4<f32>, {lanes}>, {lanes}>;
var<workgroup> b_tile: array<array<vec4<f32>, {lanes}>, {lanes}>;

fn store(row: i32, column: i32, values: vec4<f32>) {{
    for (var j = 0; row < words.rows && j < min(4, words.columns - column); j++) {{
        let at = words.out + row * words.out_down + (column + j) * words.out_right;
        out[at] = select(0.0, out[at], words.adds != 0) + values[j];
    }}
}}

fn work(group: i32, thread: i32) {{
    let tiles = (words.columns + 4 * {lanes} - 1) / (4 * {lanes});
    let corner = 4 * {lanes} * vec2(group / tiles, group % tiles);
    let own = vec2(thread / {lanes}, thread % {lanes});
    // Neighbouring threads load neighbouring memory, whichever way a matrix lies.
    let of_a = select(own, own.yx, abs(words.a_right) < abs(words.a_down));
    let of_b = select(own, own.yx, abs(words.b_down) < abs(words.b_right));
    var total = mat4x4<f32>();
    for (var first = 0; first < words.depth; first += {lanes}) {{
        a_tile[of_a.x][of_a.y] = four_of_a(corner.x + 4 * of_a.y, first + of_a.x);
        b_tile[of_b.x][of_b.y] = four_of_b(corner.y + 4 * of_b.y, first + of_b.x);
        workgroupBarrier();
        for (var k = 0; k < {lanes}; k++) {{
            let down = a_tile[k][own.x];
            let along = b_tile[k][own.y];
            total += mat4x4(down.x * along, down.y * along, down.z * along, down.w * along);
        }}
        workgroupBarrier();
    }}
    let at = corner + 4 * own;
    store(at.x, at.y, total[0]);
    store(at.x + 1, at.y, total[1]);
    store(at.x + 2, at.y, total[2]);
    store(at.x + 3, at.y, total[3]);
}}
"""

_COMBINED = """
fn is_nan(x: f32) -> bool {{
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}}

fn work(group: i32, thread: i32) {{
    let run = (group * {threads} + thread) / words.columns;
    let column = (group * {threads} + thread) % words.columns;
    if run >= words.runs {{
        return;
    }}
    var total = 0.0;
    for (var i = table[run]; i < table[run + 1]; i++) {{
        let row = table[words.sources + i];
        let weight = bitcast<f32>(table[words.weights + i]);
        let x = weight * a[words.a + row * words.a_down + column * words.a_right];
        total = select({combined}, x, i == table[run]);
    }}
    out[words.out + table[words.targets + run] * words.out_down + column * words.out_right] = total;
}}
"""
_COMBINATIONS = {
    "sum": "total + x",
    "max": "select(total, x, is_nan(x) || (x > total && !is_nan(total)))",
}


@cache
def tiled_product(lanes: int) -> Kernel:
    """Return the kernel of `out = a @ b`, or of `out += a @ b` if the word `adds` is set.

    Each group has lanes² threads, and computes one square tile.
    """
    loads = _LOAD.format(x="a", count="rows", along="right", across="down")
    loads += _LOAD.format(x="b", count="columns", along="down", across="right")
    words = ["rows", "depth", "columns", "adds"]
    return _kernel(loads + _TILED.format(lanes=lanes), lanes**2, ["a", "b", "out"], words)


@cache
def combined_rows(reduction: str) -> Kernel:
    """Return the kernel that reduces runs of rows.

    Its table starts with the runs' offsets. The last three words say where the other lists start.
    """
    body = _COMBINED.format(threads=ROW_THREADS, combined=_COMBINATIONS[reduction])
    words = ["runs", "columns", "sources", "weights", "targets"]
    return _kernel(body, ROW_THREADS, ["a", "out"], words, ["table"])


def _kernel(
    body: str, threads: int, matrices: Sequence[str], words: list[str], tables: Sequence[str] = ()
) -> Kernel:
    """Add the declarations to `body`. Each matrix's start and two strides precede `words`."""
    words = [f"{x}{part}" for x in matrices for part in ("", "_down", "_right")] + words
    buffers = [f"{x}: array<f32>" for x in matrices] + [f"{x}: array<i32>" for x in tables]
    lines = [
        f"struct Words {{ {', '.join(f'{word}: i32' for word in words)} }}",
        "@group(0) @binding(0) var<uniform> words: Words;",
        *(
            f"@group(0) @binding({i}) var<storage, read_write> {x};"
            for i, x in enumerate(buffers, 1)
        ),
        body,
        f"@compute @workgroup_size({threads})",
        f"fn {ENTRY}(@builtin(local_invocation_index) thread: u32,",
        "       @builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>) {",
        "    work(i32(id.y * grid.x + id.x), i32(thread));",
        "}",
    ]
    return Kernel("\n".join(lines), 32, tuple((word, "index") for word in words))
