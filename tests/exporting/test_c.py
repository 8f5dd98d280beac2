"""Exported C is compiled, with every warning an error, and run."""

import ctypes
import platform
import re

import numpy as np
import pytest
from scipy import special

import nonlin as nl
from tests.backends.gpu.promises import NAMES, check_backward, check_value, normal
from tests.backends.gpu.tools import run_tool
from tests.oracle import inputs
from tests.oracle.rows import Rows
from tools import cortex_m4

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wdouble-promotion", "-Wshadow"]
SANITISERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
SELFTEST = "int main(void) { return nonlin_selftest(); }\n"

# Reads n and then x and dy from its input, and writes the results.
RUNNER = """
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **words) {
    const size_t n = (size_t)atol(words[count - 1]);
    float *x = malloc(n * sizeof *x), *dy = malloc(n * sizeof *x);
    const nonlin_function function = (nonlin_function)atoi(words[1]);
    if (fread(x, sizeof *x, n, stdin) != n) return 1;
    if (n && fread(dy, sizeof *x, n, stdin) == n)
        nonlin_apply_backward_f32(function, x, dy, x, n, 0);
    else
        nonlin_apply_f32(function, x, x, n, 0);
    fwrite(x, sizeof *x, n, stdout);
    free(x), free(dy);
    return 0;
}
"""
EVERYTHING = [*NAMES, "softmax", "log_softmax"]
BUILDS = {"sanitised": SANITISERS, "vectorised": ["-O3", "-march=native", "-ffp-contract=fast"]}


@nl.activation
def snake(x, alpha=1.5):
    return x + np.sin(alpha * x) ** 2 / alpha


def build(folder, source, *flags, compiler=("gcc", "-std=c99", "-xc")):
    run_tool(*compiler, *STRICT, *flags, "-", "-o", folder / "built", "-lm", input=source)
    return folder / "built"


def check_on_a_cortex_m4(folder, source):
    """The header needs no heap and no double, and passes its self-test under qemu."""
    compiler = (cortex_m4.COMPILER, "-std=c99", "-xc")
    built = build(folder, source + SELFTEST, "-O2", "-c", *cortex_m4.FLAGS, compiler=compiler)
    needed = run_tool("arm-none-eabi-nm", "--undefined-only", "--just-symbols", built).split()
    assert set(needed) <= {"sqrtf", "memset", "memcpy"}
    assert "double" not in source.partition("#ifndef")[2]
    run_tool(cortex_m4.EMULATOR, "--version")
    assert cortex_m4.run(source, "nonlin_selftest()").value == 0


@pytest.fixture(
    scope="module", params=["sanitised", pytest.param("vectorised", marks=pytest.mark.slow)]
)
def runner(request, tmp_path_factory):
    source = nl.export(EVERYTHING, to="c") + RUNNER
    program = build(tmp_path_factory.mktemp("c"), source, *BUILDS[request.param])

    def run(name, *arrays):
        command = program, EVERYTHING.index(name), len(arrays[0])
        return np.frombuffer(
            run_tool(*command, input=b"".join(map(bytes, arrays)), text=False), "f4"
        )

    return run


def test_every_function_keeps_its_bounds_in_place(runner):
    for name in NAMES:
        check_value(lambda x, name=name: runner(name, x), name, np.float32)
        check_backward(lambda x, dy, name=name: runner(name, x, dy), name, np.float32)


def test_softmax(runner):
    long = np.float32([0, *[-1] * 1_000_000])
    for x in (normal(1), normal(10), normal(33), normal(50257), long):
        Rows(x).softmax().check(runner("softmax", x))
    x, dy = normal(100), normal(100, seed=1)
    for name in ("softmax", "log_softmax"):
        getattr(Rows(x), name)().check(runner(name, x))
        getattr(Rows(x), f"{name}_backward")(dy).check(runner(name, x, dy))
    assert not runner("softmax", np.float32([])).size
    assert not runner("softmax", np.float32([-np.inf] * 3)).any()
    assert np.isnan(runner("softmax", np.float32([1, np.nan]))).all()


@pytest.mark.parametrize("fixed", [False, True])
def test_parameters_come_last_or_are_fixed(tmp_path, fixed):
    given, x = inputs.OTHER_PARAMETERS["selu"][0], inputs.dense(np.dtype(np.float32))
    values = "" if fixed else "".join(f", {value}f" for value in given.values())
    source = nl.export("selu", to="c", **given if fixed else {})
    source += f"void run(float *x, size_t n) {{ nonlin_selu_f32(x, x, n{values}); }}"
    library, x = ctypes.CDLL(build(tmp_path, source, "-shared", "-fPIC")), x.copy()
    library.run(ctypes.c_void_p(x.ctypes.data), ctypes.c_size_t(x.size))
    check_value(lambda _: x, "selu", np.float32, **given)


def mixed_functions():
    table = nl.quantize("gelu", (0.05, 0), (0.02, -100))
    erf = nl.activation(lambda x, c=(1.0, 0.5): c[0] * special.erf(x) + abs(x) ** c[1])
    scaled = nl.get("softmax", scale=0.5)
    return {"snake": snake, "erf": erf, "gate": nl.swiglu, "table": table, "soft": scaled}


def test_the_selftest_passes_as_cpp_and_notices_a_fault(tmp_path):
    source = nl.export(mixed_functions(), to="c", selftest=True) + SELFTEST
    run_tool(build(tmp_path, source, *SANITISERS, compiler=("g++", "-std=c++11", "-xc++")))
    faulty = source.replace("nonlin_snake(v", "1.0001f * nonlin_snake(v")
    with pytest.raises(AssertionError, match="built failed"):
        run_tool(build(tmp_path, faulty))


@pytest.mark.slow
@pytest.mark.parametrize("flags", BUILDS.values(), ids=BUILDS)
def test_the_selftest_passes_for_every_function(tmp_path, flags):
    run_tool(build(tmp_path, nl.export(EVERYTHING, to="c", selftest=True) + SELFTEST, *flags))


@pytest.mark.parametrize(
    "functions",
    [["gelu", "softmax", snake], pytest.param(EVERYTHING, marks=pytest.mark.slow)],
    ids=["some", "all"],
)
def test_on_a_cortex_m4(tmp_path, functions):
    check_on_a_cortex_m4(tmp_path, nl.export(functions, to="c", selftest=True))


def test_the_interface_is_as_promised():
    source = nl.export(["gelu", "elu", "softmax"], to="c", selftest=True)
    assert "static inline void nonlin_gelu_f32(const float *x, float *y, size_t n) {" in source
    assert "elu_backward_f32(const float *x, const float *dy, float *dx, size_t n, float" in source
    assert all(
        re.fullmatch(r" *\w+: ", start)
        for start in re.findall(r"^(.*)for \(", source, re.MULTILINE)
    )


def test_headers_can_be_included_together_and_twice(tmp_path):
    first, second = nl.export("relu", to="c"), nl.export(["relu", "elu"], to="c", prefix="other")
    main = """int main(void) {
        float x = -1.0f;
        other_parameters p = other_default_parameters();
        p.p_elu_alpha = 2.0f;
        if (other_apply_f32(OTHER_FUNCTION_COUNT, &x, &x, 1, &p) != -1) return 1;
        return other_apply_f32(OTHER_ELU, &x, &x, 1, &p) || x > -1.26f || nonlin_relu(x) != 0.0f;
    }"""
    run_tool(build(tmp_path, first + second + first + main))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="x87 is x86's")
@pytest.mark.parametrize("standard", ["-std=c99", "-std=gnu11"])
def test_x87_arithmetic_is_refused(tmp_path, standard):
    with pytest.raises(AssertionError, match="without excess precision"):
        build(tmp_path, nl.export("gelu", to="c"), "-c", "-mfpmath=387", standard)


def test_fast_math_is_refused(tmp_path):
    with pytest.raises(AssertionError, match="without fast-math"):
        build(tmp_path, nl.export("gelu", to="c"), "-c", "-ffast-math")
