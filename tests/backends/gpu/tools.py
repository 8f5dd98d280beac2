"""What these tests need from the machine. In CI a missing one fails, and elsewhere it skips."""

import os
import shutil
import subprocess
from importlib import import_module
from importlib.util import find_spec

import pytest

# For costly tests of planning. It leaves out OpenGL, which runs the same shaders as Vulkan.
each_language = pytest.mark.parametrize(
    "gpu",
    [
        "vulkan",
        pytest.param("cuda_on_host", marks=pytest.mark.slow),
        "cuda_card_cupy",
        "cuda_card_torch",
    ],
    indirect=True,
)


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}; .ci/packages and the test extra should have brought it")
    pytest.skip(reason)


def need_module(name):
    if not (find_spec(name.partition(".")[0]) and find_spec(name)):
        missing(f"{name} is not installed")


def run_tool(*command, text=True, **options):
    if not shutil.which(command[0]):
        missing(f"{command[0]} is not installed")
    done = subprocess.run([*map(str, command)], capture_output=True, text=text, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stderr[:2000]}{done.stdout[:2000]}"
    return done.stdout


def webgpu(backend):
    from nonlin.backends.webgpu import adapters

    try:
        return adapters.device(f"webgpu:{backend}")
    except (ImportError, RuntimeError, ValueError) as error:
        missing(str(error))


def need_card(library):
    """CI has no card, so this skips there too, unless NONLIN_TEST_CARD says that there is one."""
    from nonlin.backends.cuda.driver import device_count

    give_up = pytest.fail if os.environ.get("NONLIN_TEST_CARD") == "1" else pytest.skip
    if not device_count():
        give_up("there is no CUDA card")
    if not find_spec(library):
        give_up(f"{library} is not installed")
    module = import_module(library)
    if not module.cuda.is_available():
        give_up(f"{library} was built without CUDA")
    return module
