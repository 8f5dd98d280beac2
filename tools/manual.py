"""The pages of the manual that MkDocs makes as it builds: the front page and the reference.

The front page is the README. The reference has what `help()` shows for each public name. It reads
the live objects, because the built-in functions are instances that no static reader would find.
"""

import inspect
import re
import textwrap
from functools import cache
from importlib import import_module
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
MODULES = ["nonlin", "nonlin.torch", "nonlin.net", "nonlin.sklearn"]


def on_files(files, config):
    """Add the generated pages. MkDocs calls this function by its name."""
    pages = {"index.md": front_page()}
    pages |= {f"reference/{name}.md": reference(import_module(name)) for name in MODULES}
    for path, text in pages.items():
        files.append(File.generated(config, path, content=text))
    return files


def on_page_markdown(markdown, **_):
    """Turn links to the project's source files, which the site lacks, into plain text."""
    return re.sub(r"\[([^]]*)\]\(\.\./[^)]*\)", r"\1", markdown)


def front_page():
    """Return the README, with its links made relative to docs/."""
    text = re.sub(r"\]\((?!http|#)", "](../", (ROOT / "README.md").read_text("utf-8"))
    return text.replace("](../docs/", "](")


@cache
def words_of_the_guides():
    text = " ".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    return set(re.findall(r"[.`](\w+)", text))


def public_objects(module):
    names = getattr(module, "__all__", None) or [x for x in dir(module) if x[0] != "_"]
    found = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {name: x for name, x in found.items() if callable(x) and _is_ours(x)}


def reference(module):
    sections = [f"# {module.__name__}", _prose(inspect.getdoc(module))]
    for name, value in public_objects(module).items():
        sections += _entry("##", name, value)
        if inspect.isclass(value):
            for key, member in _members(value):
                sections += _entry("###", f"{name}.{key}", member)
    return "\n\n".join(filter(None, sections)) + "\n"


def _is_ours(value):
    return (getattr(value, "__module__", None) or "").partition(".")[0] == "nonlin"


def _members(kind):
    """Yield the methods and properties that a guide names. The others are for nonlin's own use."""
    for name in dir(kind):
        member = inspect.getattr_static(kind, name)
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        public = name[0] != "_" and inspect.isfunction(function) and _is_ours(function)
        if public and name in words_of_the_guides():
            yield name, member


def _entry(level, name, value):
    call = textwrap.fill(name + _parameters(value), 88, subsequent_indent="    ")
    return [f"{level} {name}", f"```python\n{call}\n```", _prose(inspect.getdoc(value))]


def _parameters(value):
    """Return the signature without annotations, which name types that users never see."""
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return ""
    if inspect.isclass(value):
        value = value.__new__ if issubclass(value, tuple) else value.__init__
    given = inspect.signature(value).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in given if p.name != "self" and p.name[0] != "_"]
    return str(inspect.Signature(kept))


def _prose(docstring):
    """Turn a docstring into Markdown. It may have sections such as "Args:" and "Example:"."""
    paragraphs = []
    for text in re.split(r"\n{2,}", docstring or ""):
        if section := re.fullmatch(r"(?s)(\w+):\n(  .*)", text):
            paragraphs += [f"**{section[1]}**", _section(textwrap.dedent(section[2]))]
        elif text.startswith(("  ", ">>> ")):
            paragraphs.append(f"```python\n{textwrap.dedent(text)}\n```")
        else:
            paragraphs.append(_plain(text))
    return "\n\n".join(paragraphs)


def _section(text):
    if text.startswith(">>> "):
        return f"```python\n{text}\n```"
    entries = re.findall(r"(?m)^([\w*, ]+): (.*(?:\n  .*)*)", text)
    listed = (f"- `{name}`: {_plain(' '.join(meaning.split()))}" for name, meaning in entries)
    return "\n".join(listed) if entries and text.startswith(entries[0][0]) else _plain(text)


def _plain(text):
    """Escape the characters that would be markup, except in code."""
    return re.sub(r"(`[^`]*`)|[*\[<]", lambda match: match[1] or f"&#{ord(match[0])};", text)
