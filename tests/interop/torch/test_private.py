"""Only private.py names what PyTorch keeps private. CI also runs with NONLIN_PRIVATE=0."""

import ast
from pathlib import Path

import nonlin

PACKAGE = Path(nonlin.__file__).parent


def private_names(source):
    """Find the imports from PyTorch, and the attributes of those, that have a private part."""
    nodes, imported, used = list(ast.walk(ast.parse(source))), {"torch"}, []
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            ours = [x for x in node.names if f"{prefix}{x.name}".partition(".")[0] == "torch"]
            imported |= {x.asname or x.name for x in ours}
            used += [prefix + x.name for x in ours]
    chains = [ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute)]
    used += [chain for chain in chains if chain.partition(".")[0] in imported]
    return {name for name in used if "._" in name.replace(".__", "")}


def test_the_search_finds_each_spelling():
    source = "from torch._C import a\nfrom torch.autograd import b\nb._c, torch._d, torch.__e__"
    assert private_names(source) == {"torch._C.a", "b._c", "torch._d"}


def test_no_other_module_uses_a_private_name():
    files = set(PACKAGE.rglob("*.py")) - {PACKAGE / "interop/torch/private.py"}
    assert {name for file in files for name in private_names(file.read_text("utf-8"))} == set()
