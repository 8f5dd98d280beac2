"""Write the stub that gives editors and type checkers each built-in function's signature.

python tools/write_stub.py
"""

import subprocess
import sys
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from nonlin import Activation
from nonlin.functions import builtin

STUB = Path(__file__).parents[1] / "src/nonlin/functions/builtin.pyi"
HEAD = """# Written by tools/write_stub.py.
from collections.abc import Callable
from typing import Any, Generic, ParamSpec

{imports}

_P = ParamSpec("_P")

class _Typed(Activation, Generic[_P]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> Any: ...

def _activation(signature: Callable[_P, Any]) -> _Typed[_P]: ...
"""


def declaration(name):
    function = getattr(builtin, name)
    if not isinstance(function, Activation):
        return f"{name}: {type(function).__name__}"
    inputs = [f"{x}: Any" for x in function.family.signature.inputs]
    parameters = [
        f"{p}: Any = {default!r}" for p, default in function.family.signature.defaults.items()
    ]
    arguments = ", ".join([*inputs, "/", *parameters, "*", "out: Any = None"])
    summary = function.__doc__.partition("\n\n")[0].replace("\n", "\n    ")
    return f'@_activation\ndef {name}({arguments}) -> Any:\n    """{summary}"""\n'


def source():
    kinds = {type(getattr(builtin, name)) for name in builtin.__all__}
    imports = [
        f"from {module} import {', '.join(name for _, name in group)}"
        for module, group in groupby(
            sorted((k.__module__, k.__name__) for k in kinds), itemgetter(0)
        )
    ]
    text = "\n".join([HEAD.format(imports="\n".join(imports)), *map(declaration, builtin.__all__)])
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB]
    done = subprocess.run(command, input=text, capture_output=True, encoding="utf-8", check=True)
    return done.stdout


if __name__ == "__main__":
    STUB.write_text(source(), "utf-8")
