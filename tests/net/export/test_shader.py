"""A network's shader function gives what `predict` gives."""

import numpy as np
import pytest

from nonlin import net
from tests.exporting.test_shaders import TARGETS, every_target, opengl, validate_glsl
from tests.net.export import networks
from tests.net.graphs import normal, shaken

# Each runs `call` on one row. `x(k)` stands for the row's number k.
MAIN = {
    "glsl": """#version 310 es
        precision mediump float;
        layout(local_size_x = 1) in;
        layout(std140, binding = 0) uniform Sizes {{ ivec4 sizes; }};
        layout(std430, binding = 1) buffer X {{ highp float xs[]; }};
        layout(std430, binding = 2) buffer Y {{ highp float ys[]; }};
        highp float at(int k) {{ return xs[int(gl_WorkGroupID.x) * sizes.x + k]; }}
        {functions}
        void main() {{
            for (int k = 0; k < sizes.y; k++) ys[int(gl_WorkGroupID.x) * sizes.y + k] = {call}[k];
        }}""",
    "wgsl": """@group(0) @binding(0) var<uniform> sizes: vec4<i32>;
        @group(0) @binding(1) var<storage, read> xs: array<f32>;
        @group(0) @binding(2) var<storage, read_write> ys: array<f32>;
        var<private> row: i32;
        fn at(k: i32) -> f32 {{ return xs[row * sizes.x + k]; }}
        {functions}
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3<u32>) {{
            row = i32(id.x);
            var y = {call};
            for (var k = 0; k < sizes.y; k++) {{ ys[row * sizes.y + k] = y[k]; }}
        }}""",
}


def run(target, folder, model, x, width, **arguments):
    language, dispatch = TARGETS[target]
    model.export(path := folder / f"net.{language}")
    call = f"nonlin_predict({arguments[language]})"
    source = MAIN[language].format(functions=path.read_text("ascii"), call=call)
    sizes, y = np.int32([x.shape[1], width, 0, 0]), np.zeros((len(x), width), "f4")
    result = dispatch(source, sizes.tobytes(), [x.tobytes(), y.tobytes()], [len(x), 1, 1])
    return np.frombuffer(result, "f4").reshape(y.shape)


@every_target
def test_every_layer_type(tmp_path, target):
    model, x, row = (
        networks.branching(),
        normal(9, 5).astype("f4"),
        "at(0), at(1), at(2), at(3), at(4)",
    )
    got = run(target, tmp_path, model, x, 3, glsl=f"float[5]({row})", wgsl=f"array({row})")
    np.testing.assert_allclose(got, model.predict({"x": x}), 1e-5, 1e-6)


def test_row_formulas_and_learned_parameters(tmp_path):
    model, x = networks.along_rows(), normal(9, 5).astype("f4")
    got = run("wgsl_vulkan", tmp_path, model, x, 6, wgsl="array(at(0), at(1), at(2), at(3), at(4))")
    np.testing.assert_allclose(got, model.predict({"x": x}), 1e-5, 1e-6)


@every_target
def test_a_table(tmp_path, target):
    model, frame = networks.tabular()
    x = np.c_[frame[["year", "in\ncome"]], model.predict(frame, "city")].astype("f4")
    x[-2:, 2] = -1, 8
    calls = {"glsl": "vec2(at(0), at(1)), int(at(2))", "wgsl": "vec2(at(0), at(1)), i32(at(2))"}
    got = run(target, tmp_path, model, x, 2, **calls)
    np.testing.assert_allclose(got[:-2], model.predict(frame)[:-2], 1e-5, 1e-6)
    assert np.isnan(got[-2:]).all()


@pytest.mark.parametrize(
    ("widths", "signature"),
    [
        ((1, 1), "float nonlin_predict(highp float x)"),
        ((4, 7), "float[7] nonlin_predict(highp vec4"),
    ],
)
def test_the_function_goes_into_a_fragment_shader(tmp_path, widths, signature):
    graph = net.Graph()
    graph.fc("y", graph.data("x", size=widths[0], fill=0.0), size=widths[1], activation="softmax")
    shaken(graph).export(path := tmp_path / "net.glsl")
    assert signature in path.read_text()
    validate_glsl(f"#version 300 es\n{path.read_text()}void main() {{}}", "frag")


@pytest.mark.slow
def test_the_sine_example_draws_its_image(tmp_path):
    opengl()
    from examples import sine_image

    psnr, difference = sine_image.main(tmp_path, size=64, width=32, epochs=200)
    assert psnr > 20
    assert difference < 1e-4
    assert (tmp_path / "flower.png").exists()
