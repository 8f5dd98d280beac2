"""Loads a stand-in for NVIDIA's driver. It stays for the life of the process, so use a new one."""

import ctypes
import tempfile
from pathlib import Path

from tests.backends.gpu.tools import run_tool


class Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
    )


class Driver:
    """cuda-bindings finds a library that is already loaded by its name."""

    def __init__(self):
        with tempfile.TemporaryDirectory() as folder:
            source, path = Path(__file__).with_suffix(".cpp"), Path(folder, "libcuda.so.1")
            run_tool(
                "g++", "-O1", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", source, "-o", path
            )
            library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        self.capturing = ctypes.c_int.in_dll(library, "capturing")
        self.launches = ctypes.c_int.in_dll(library, "launches")
        self.last = Config.in_dll(library, "last")
        self.arguments = (ctypes.c_uint64 * 2).in_dll(library, "arguments")
