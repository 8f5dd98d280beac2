"""Fits a photograph with a sine network, then draws it from the exported shader.

The network maps a pixel's position to its colour, as in SIREN (Sitzmann et al., 2020). The shader
draws it at any resolution, with no nonlin and no texture. The photograph is scikit-learn's
flower.jpg, by Flickr's vultilion, under CC BY 2.0.

Run it as `python examples/sine_image.py FOLDER`. It needs scikit-learn, pillow, moderngl, and an
OpenGL driver with EGL. Mesa's software driver will do.
"""

import sys
from pathlib import Path

import moderngl
import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import nonlin as nl
from nonlin import net

VERTEX_SHADER = """#version 300 es
out vec2 position;
void main() {  // one triangle that covers the screen
    position = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0;
    gl_Position = vec4(position, 0, 1);
}
"""
FRAGMENT_SHADER = """#version 300 es
precision highp float;
in vec2 position;
out vec4 colour;
NETWORK
void main() { colour = vec4(nonlin_predict(position), 1); }
"""


@nl.activation
def sine(x, frequency=1.0):
    return np.sin(frequency * x)


def sine_network(width):
    """The first layer's high frequency lets the network reach fine detail early in training."""
    graph = net.Graph()
    x = graph.data("position", size=2)
    for depth, frequency in enumerate([40.0, 3.0, 3.0]):
        x = graph.fc(f"h{depth}", x, size=width, activation=sine.with_defaults(frequency=frequency))
    graph.square_error("cost", graph.fc("colour", x, size=3), graph.data("target", size=3))
    return net.Network(graph)


def positions(size):
    """Return the centre of each pixel of a square image, from -1 to 1."""
    centres = (np.arange(size) + 0.5) * 2 / size - 1
    return np.stack(np.meshgrid(centres, centres), axis=-1).reshape(-1, 2)


def draw(function, size):
    """Render the shader function off the screen, and return its colours."""
    with moderngl.create_standalone_context(backend="egl") as context:
        screen = context.framebuffer(context.renderbuffer((size, size), dtype="f4"))
        screen.use()
        program = context.program(VERTEX_SHADER, FRAGMENT_SHADER.replace("NETWORK", function))
        context.vertex_array(program, []).render(vertices=3)
        return np.frombuffer(screen.read(components=3, dtype="f4"), "f4").reshape(size, size, 3)


def main(folder, size=128, width=48, epochs=200):
    """Write flower.glsl and flower.png to `folder`, and return the two figures printed."""
    square = Image.fromarray(load_sample_image("flower.jpg")[:, 100:527])
    target = np.asarray(square.resize((size, size))) / 255
    feed = {"position": positions(size), "target": target.reshape(-1, 3)}
    model = sine_network(width)
    for rate in (3e-3, 5e-4):
        model.fit(feed, epochs // 2, batch_size=256, optimizer=net.Adam(rate))

    model.export(shader := Path(folder, "flower.glsl"))
    picture = draw(shader.read_text(), 3 * size)
    Image.fromarray(np.uint8(np.rint(255 * picture.clip(0, 1)))).save(Path(folder, "flower.png"))
    at_the_pixels = picture[1::3, 1::3]
    difference = abs(at_the_pixels.reshape(-1, 3) - model.predict(feed)).max()
    psnr = -10 * np.log10(np.mean((at_the_pixels - target) ** 2))
    print(f"PSNR {psnr:.1f} dB; the shader is within {difference:.0e} of predict")
    return psnr, difference


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ".")
