"""How each C-like language spells the operations that are left after lowering.

Every integer is printed as an unsigned one, whose overflow is defined in all four languages.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from nonlin.approx.target import Target


@dataclass(frozen=True, eq=False)
class Dialect:
    """A language's types, and a format string for each of its operations and declarations."""

    name: str
    target: Target
    types: Mapping[str, str]  # the spelling of each type of the graph, and of "index"
    forms: Mapping[str, str]  # by operation, or by "operation type" where one type has its own
    shader: bool = False  # whether a driver may optimise as if no float were NaN

    def spell(self, form: str, *parts: object) -> str:
        return self.forms[form].format(*parts)


_COMMON = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "fma": "{0} * {1} + {2}",
    "neg float": "-{0}",
    "neg": "0u - {0}",
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "isnan": "{0} != {0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "and bool": "{0} && {1}",
    "or bool": "{0} || {1}",
    "xor bool": "{0} != {1}",
    "shl": "{0} << {1}",
    "shr": "{0} >> {1}",
    "where": "{0} ? {1} : {2}",
    **{name: name + "({0})" for name in ("abs", "sqrt", "floor", "round")},
    "true": "true",
    "false": "false",
    "cast": "({0})({1})",
    "let": "const {0} {1} = {2}",
    "var": "{0} {1} = {2}",
    "argument": "{0} {1}",
}

C = Dialect(
    "c",
    Target(floor=False),
    {"float": "float", "bool": "int", "int": "uint32_t", "u32": "uint32_t", "index": "size_t"},
    _COMMON
    | {
        "function": "static inline {0} {1}({2})",
        "array": "float {0}[{1}]",
        "constant array": "static const {2} {0}[{1}] = {{@}}",  # the values go in place of the @
        "bits": "nonlin_bits({0})",
        "from_bits": "nonlin_from_bits({0})",
        "signed": "(int32_t){0}",
        "mulhi": "(uint32_t)((uint64_t){0} * {1} >> 32)",
        "abs": "fabsf({0})",
        "sqrt": "sqrtf({0})",
        "true": "1",
        "false": "0",
        # A compiler turns `?:` and `&&` into branches, and then will not vectorise the loop.
        "where float": "nonlin_select({0}, {1}, {2})",
        "and bool": "{0} & {1}",
        "or bool": "{0} | {1}",
    },
)

_SHADER_TARGET = Target(reassociates=True)

GLSL = Dialect(
    "glsl",
    _SHADER_TARGET,
    {"float": "float", "bool": "bool", "int": "uint", "u32": "uint", "index": "int"},
    _COMMON
    | {
        "function": "highp {0} {1}({2})",
        "array": "highp float {0}[{1}]",
        "constant array": "const highp float {0}[{1}] = float[{1}](@)",
        "array type": "float[{0}]",
        "vector type": "vec{0}",
        "matrix type": "mat4",
        "argument": "highp {0} {1}",
        **dict.fromkeys(["let", "var"], "highp {0} {1} = {2}"),
        **dict.fromkeys(["let bool", "var bool"], "{0} {1} = {2}"),
        "cast": "{0}({1})",
        "bits": "floatBitsToUint({0})",
        "from_bits": "uintBitsToFloat({0})",
        "signed": "int({0})",
        "atomic load": "{0}",
        "atomic store": "{0} = {1}",
        "atomic xor": "atomicXor({0}, {1})",
    },
    shader=True,
)

WGSL = Dialect(
    "wgsl",
    _SHADER_TARGET,
    {"float": "f32", "bool": "bool", "int": "u32", "u32": "u32", "index": "i32"},
    _COMMON
    | {
        "function": "fn {1}({2}) -> {0}",
        "array": "var {0}: array<f32, {1}>",
        "constant array": "const {0} = array<f32, {1}>(@)",
        "array type": "array<f32, {0}>",
        "vector type": "vec{0}<f32>",
        "matrix type": "mat4x4<f32>",
        "argument": "{1}: {0}",
        "let": "let {1}: {0} = {2}",
        "var": "var {1}: {0} = {2}",
        "cast": "{0}({1})",
        "where": "select({2}, {1}, {0})",
        "bits": "bitcast<u32>({0})",
        "from_bits": "bitcast<f32>({0})",
        "signed": "bitcast<i32>({0})",
        "atomic load": "atomicLoad(&{0})",
        "atomic store": "atomicStore(&{0}, {1})",
        "atomic xor": "atomicXor(&{0}, {1})",
    },
    shader=True,
)


@cache
def cuda(width: int) -> Dialect:
    single = width == 32
    real, integer, f = ("float", "int", "f") if single else ("double", "long long", "")
    return Dialect(
        "cuda",
        Target(width, fma=True),
        {
            "float": real,
            "bool": "bool",
            "int": f"unsigned {integer}",
            "u32": "unsigned int",
            "index": "long long",
        },
        _COMMON
        | {
            "function": "__device__ inline {0} {1}({2})",
            "bits": "__float_as_uint({0})" if single else "__double_as_longlong({0})",
            "from_bits": "__uint_as_float({0})" if single else "__longlong_as_double({0})",
            "signed": f"({integer}){{0}}",
            "mulhi": "__umulhi({0}, {1})" if single else "__umul64hi({0}, {1})",
            "mulhi u32": "__umulhi({0}, {1})",
            "fma": f"fma{f}({{0}}, {{1}}, {{2}})",
            "abs": f"fabs{f}({{0}})",
            "sqrt": f"sqrt{f}({{0}})",
            "floor": f"floor{f}({{0}})",
        },
    )
