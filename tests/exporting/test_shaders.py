"""Exported GLSL ES and WGSL, run by the calling convention that they open with."""

from functools import cache, partial

import numpy as np
import pytest

import nonlin as nl
from tests.backends.gpu.promises import (
    NAMES,
    assert_close,
    check_backward,
    check_value,
    names,
    normal,
)
from tests.backends.gpu.tools import missing, need_module, run_tool, webgpu


@cache
def opengl():
    need_module("moderngl")
    import moderngl

    try:
        return moderngl.create_standalone_context(require=430, backend="egl")
    except Exception as error:  # glcontext raises a bare one
        missing(f"there is no headless EGL: {error}")


def validate_glsl(source, stage):
    run_tool("glslangValidator", "--stdin", "-S", stage, input=source)


def dispatch_glsl(source, uniforms, buffers, groups):
    validate_glsl(source, "comp")
    with opengl() as context:
        shader, bound = context.compute_shader(source), [*map(context.buffer, [uniforms, *buffers])]
        bound[0].bind_to_uniform_block(0)
        for binding, buffer in enumerate(bound[1:], 1):
            buffer.bind_to_storage_buffer(binding)
        shader.run(*groups)
        context.memory_barrier()
        return bound[-1].read()


def dispatch_wgsl(source, uniforms, buffers, groups, backend):
    device = webgpu(backend).native
    bound = [device.create_buffer_with_data(data=uniforms, usage="UNIFORM")]
    bound += [device.create_buffer_with_data(data=x, usage="STORAGE|COPY_SRC") for x in buffers]
    stage = {"module": device.create_shader_module(code=source), "entry_point": "main"}
    pipeline, encoder = (
        device.create_compute_pipeline(layout="auto", compute=stage),
        device.create_command_encoder(),
    )
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(bound)]
    commands = encoder.begin_compute_pass()
    commands.set_pipeline(pipeline)
    commands.set_bind_group(
        0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
    )
    commands.dispatch_workgroups(*groups)
    commands.end()
    device.queue.submit([encoder.finish()])
    return device.queue.read_buffer(bound[-1])


TARGETS = {
    "glsl": ("glsl", dispatch_glsl),
    "wgsl_vulkan": ("wgsl", partial(dispatch_wgsl, backend="vulkan")),
    "wgsl_opengl": ("wgsl", partial(dispatch_wgsl, backend="opengl")),
}
every_target = pytest.mark.parametrize("target", TARGETS)
both_widths = pytest.mark.parametrize("dtype", ["float32", "float16"])


def run(
    target, act, arrays, views, parameters=(), local_size=(64, 1, 1), most_groups=65_535, **options
):
    """`views` are 3-D views of `arrays`, of which the last is the output. Gives that, whole."""
    (language, dispatch), dtype = TARGETS[target], arrays[0].dtype
    source = nl.export(act, to=language, dtype=dtype, local_size=local_size, **options)
    size = views[0].shape[::-1]
    words = [*size, 0]
    for array, view in zip(arrays, views, strict=True):
        words += [
            n // dtype.itemsize for n in (*view.strides[::-1], view.ctypes.data - array.ctypes.data)
        ]
    uniforms = (
        np.int32(words).tobytes()
        + np.float32([*parameters, *[0] * (-len(parameters) % 4)]).tobytes()
    )
    covered = np.multiply(local_size, (4 // dtype.itemsize, 1, 1))
    buffers = [x.tobytes() + bytes(-x.nbytes % 4) for x in arrays]
    result = dispatch(
        source, uniforms, buffers, np.minimum(-(-np.array(size) // covered), most_groups).tolist()
    )
    return np.frombuffer(result, dtype, arrays[-1].size).reshape(arrays[-1].shape)


def run_flat(target, name, *inputs):
    arrays, act = [*inputs, np.zeros_like(inputs[0])], nl.get(name)
    views = [x[None, None] for x in arrays]
    return run(target, act, arrays, views, act.defaults.values(), backward=len(inputs) > 1)


@every_target
@both_widths
@names("gelu_tanh")
def test_bounds(target, name, dtype):
    check_value(partial(run_flat, target, name), name, dtype, shader=True)
    check_backward(partial(run_flat, target, name), name, dtype, shader=True)


@every_target
@both_widths
def test_strided_views_and_fixed_parameters(target, dtype):
    x, y = normal((4, 9, 7), dtype), normal((3, 5, 15), dtype, 1)
    source = x[1:, ::-2]
    for key in (np.s_[..., :7], np.s_[..., 1::2]):
        expected = y.copy()
        expected[key] = nl.hardtanh(source, -2, 0.5)
        got = run(target, "hardtanh", [x, y], [source, y[key]], [0.5], (2, 4, 2), min_val=-2)
        np.testing.assert_array_equal(got, expected)


@every_target
def test_a_users_formula(target):
    act = nl.activation(lambda x, int=2.0, c=(0.5, 1e-3): np.sin(int * x) * c[0] + c[1])
    x = np.float32([[[-3, 0.5, 1e6, 1e20]]])
    assert_close(run(target, act, [x, x], [x, x], [2.0, 0.5, 1e-3]), act(x))


@every_target
@both_widths
def test_fewer_work_groups_still_cover_the_tensor(target, dtype):
    x = normal((3, 5, 301), dtype)
    arrays = [x, np.zeros_like(x)]
    got = run(target, "relu", arrays, arrays, local_size=(8, 2, 1), most_groups=2)
    np.testing.assert_array_equal(got, nl.relu(x))


@pytest.mark.parametrize(
    ("name", "options", "need"),
    [
        ("relu", {"to": "glsl", "local_size": (16, 16)}, "128 invocations"),
        ("relu", {"to": "wgsl", "local_size": (1, 1, 128)}, "256, 256, 64"),
        ("swiglu", {"to": "glsl", "backward": True}, "storage buffers 1 to 5"),
    ],
)
def test_a_need_beyond_the_standard_is_told(name, options, need):
    with pytest.warns(UserWarning, match=need) as caught:
        source = nl.export(name, **options)
    assert caught[0].filename == __file__
    assert need in source.replace("\n//", "")


def test_functions_go_into_a_fragment_shader():
    functions = nl.export(NAMES, to="glsl", form="function")
    fragment = f"""#version 300 es
        precision mediump float;
        {functions}
        out vec4 colour;
        void main() {{
            colour = vec4(nonlin_gelu(-gl_FragCoord.x), nonlin_elu_backward(-1., 2., 3.), 0, 0);
        }}
    """
    vertex = """#version 300 es
        void main() { gl_Position = vec4(ivec2(gl_VertexID & 1, gl_VertexID / 2) * 9 - 1, 0, 1); }
    """
    validate_glsl(fragment, "frag")
    with opengl() as context:
        screen = context.framebuffer(context.renderbuffer((8, 1), dtype="f4"))
        screen.use()
        context.vertex_array(context.program(vertex, fragment), []).render(vertices=3)
        pixels = np.frombuffer(screen.read(components=4, dtype="f4"), "f4").reshape(8, 4)
    np.testing.assert_allclose(pixels[:, 0], nl.gelu(-0.5 - np.arange(8)), 1e-5)
    np.testing.assert_allclose(pixels[:, 1], 6 / np.e, 1e-6)


def test_wgsl_functions_compile():
    source = nl.export(NAMES, to="wgsl", form="function")
    assert webgpu("vulkan").native.create_shader_module(code=source)
    assert "fn nonlin_elu_backward(x: f32, dy: f32, p_alpha: f32) -> f32" in source
