"""Runs the examples in the docs."""

from __future__ import annotations

import re
from typing import Any

from rig.build import PROJECT


def examples(page: str) -> dict[str, str]:
    """The first Python block under each heading of docs/PAGE.md."""
    sections = re.split(r"^#+ (.*)\n", (PROJECT / "docs" / f"{page}.md").read_text(), flags=re.M)
    blocks = (re.search(r"```python\n(.*?)```", text, re.S) for text in sections[2::2])
    return {
        heading: block[1] for heading, block in zip(sections[1::2], blocks, strict=True) if block
    }


def run_example(page: str, heading: str, **names: Any) -> dict[str, Any]:
    """Returns the example's variables. It starts with `names`, and with `fc` and `np`."""
    import numpy as np

    import featurecache as fc

    variables = {"fc": fc, "np": np, **names}
    exec(compile(examples(page)[heading], f"docs/{page}.md: {heading}", "exec"), variables)
    return variables
