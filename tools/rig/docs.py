"""The manual's examples, for tests to run as they are written.

An example is a fenced block whose language is not `text`. Its name is a link to its section, such
as `docs/loader.md#checkpoints`. A second example in that section has `/2` after that, and so on.
"""

from __future__ import annotations

import collections
import functools
import os
import re
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rig.build import FEATURECTL, PROJECT

_FENCE = re.compile(r"^( *)```(.*)\n((?:.*\n)*?)\1```$", re.M)
_HEADING = re.compile(r"^#+ (.*)$", re.M)
_DATA_DIRECTORY = re.compile(r"(?<![\w/.:$])/(?=(data|mnt|scratch)\b)")


@dataclass(frozen=True)
class Example:
    language: str
    code: str
    line: int  # of its opening fence


@dataclass
class Page:
    prose: str  # with empty lines in place of its fenced blocks
    anchors: list[str] = field(default_factory=list)
    examples: dict[str, Example] = field(default_factory=dict)


def _line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def _read_page(name: str) -> Page:
    text = (PROJECT / name).read_text()
    page = Page(_FENCE.sub(lambda fence: "\n" * fence[0].count("\n"), text))
    repeats: collections.Counter[str] = collections.Counter()
    for part in sorted([*_HEADING.finditer(page.prose), *_FENCE.finditer(text)], key=_line_of):
        if part.re is _HEADING:  # with the anchor that GitHub gives it
            anchor = re.sub(r"[^\w -]", "", part[1].lower()).replace(" ", "-")
            page.anchors.append(f"{anchor}-{repeats[anchor]}" if repeats[anchor] else anchor)
            repeats[anchor] += 1
        elif part[2] != "text":
            section = f"{name}#{page.anchors[-1]}"
            repeats[section] += 1
            number = f"/{repeats[section]}" if repeats[section] > 1 else ""
            code = re.sub(f"^{part[1]}", "", part[3], flags=re.M)
            page.examples[section + number] = Example(part[2], code, _line_of(part))
    return page


@functools.cache
def pages() -> dict[str, Page]:
    """By their paths from the project's root."""
    paths = [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")]
    return {name: _read_page(name) for name in sorted(str(p.relative_to(PROJECT)) for p in paths)}


def _example(name: str) -> Example:
    return pages()[name.partition("#")[0]].examples[name]


def code_of(name: str, root: Path | None = None) -> str:
    """With a `root`, the example's /data, /mnt and /scratch are directories in that."""
    code = _example(name).code
    return _DATA_DIRECTORY.sub(f"{root}/", code) if root else code


def run_python(name: str, root: Path | None = None, /, **names: Any) -> dict[str, Any]:
    """Returns the example's variables. It starts with `names`, and with `fc` and `np`.

    On a machine with no GPU, device="cuda" is read as "cpu".
    """
    import numpy as np
    import torch

    import featurecache as fc

    code = "\n" * _example(name).line + code_of(name, root)
    if not torch.cuda.is_available():
        code = code.replace('device="cuda"', 'device="cpu"')
    variables = {"fc": fc, "np": np, **names}
    exec(compile(code, PROJECT / name.partition("#")[0], "exec"), variables)
    return variables


def run_shell(name: str, root: Path, /, **variables: object) -> str:
    """Runs the example in `root`, with those environment variables, and returns what it printed.

    In an `sh` block, every command must succeed. In a `console` block, each command follows `$ `,
    and must print the lines below it.
    """
    path = f"{FEATURECTL.parent}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, **{k: str(v) for k, v in variables.items()}}

    def run(script: str, check: bool) -> str:
        output: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = ["bash", "-e", "-o", "pipefail", "-c", script]
        result = subprocess.run(command, cwd=root, env=environment, text=True, **output)
        if check and result.returncode:
            raise AssertionError(f"{name} exited with {result.returncode}:\n{result.stdout}")
        return str(result.stdout)

    if _example(name).language != "console":
        return run(code_of(name, root), check=True)
    transcript = ""
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code_of(name, root), re.M):
        printed = run(command, check=False)
        if not pattern_of(shown).fullmatch(printed):
            raise AssertionError(f"{name} shows:\n{shown}\nbut `{command}` printed:\n{printed}")
        transcript += printed
    return transcript


def pattern_of(shown: str) -> re.Pattern[str]:
    """Matches the output that the manual shows, however it is spaced. `...` stands for any text."""
    parts = (r"\s+".join(map(re.escape, part.split())) for part in shown.split("..."))
    return re.compile(r"\s*" + ".*?".join(parts) + r"\s*", re.S)
