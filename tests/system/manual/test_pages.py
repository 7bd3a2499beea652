"""The manual as a whole: no example goes unrun, and no link leads nowhere."""

import os
import re

from rig.build import PROJECT
from rig.docs import code_of, pages

EXAMPLES = {name: example for page in pages().values() for name, example in page.examples.items()}

HOW_TO_RUN = """
Do one of these for each:
- If it is output, a diagram or a pattern, open it with ```text.
- Add a test to tests/system/manual that passes that name, in one string, to run_python, run_shell
  or code_of from tools/rig/docs.py, and checks the result.
- If it needs a framework, a package, a VM or a cluster, do the same in that slow suite. If it
  cannot read the manual, write the name in the docstring of the test that takes the same steps.
"""


def names_in_tests():
    """Each name of an example that is written in a test, with that test's file."""
    return {
        name: path.relative_to(PROJECT)
        for path in PROJECT.glob("tests/**/*.py")
        for name in re.findall(r"\b(?:README|docs/[\w-]+)\.md#[\w/-]+", path.read_text())
    }


def test_every_example_is_run_by_a_test():
    named = names_in_tests()
    unrun = [f"{name} (line {each.line})" for name, each in EXAMPLES.items() if name not in named]
    assert not unrun, "\n".join(["No test names these fenced blocks:", *unrun, HOW_TO_RUN])


def test_every_example_that_a_test_names_exists():
    """A slow suite would otherwise be broken unnoticed."""
    lost = [f"{name} in {path}" for name, path in names_in_tests().items() if name not in EXAMPLES]
    assert not lost, "\n".join(["These blocks have moved or gone, so correct the tests:", *lost])


def test_every_link_leads_somewhere():
    broken = []
    for name, page in pages().items():
        prose = re.sub(r"`[^`]*`", "", page.prose)
        for link in re.findall(r"\]\((?!https?:)(.*?)\)", prose):
            file, _, anchor = link.partition("#")
            target = os.path.normpath(os.path.join(name, "..", file)) if file else name
            if not (PROJECT / target).exists() or (
                anchor and anchor not in pages()[target].anchors
            ):
                broken.append(f"{name}: {link}")
    assert not broken


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\((docs/[\w-]+\.md)\)", pages()["README.md"].prose)
    assert set(linked) == {name for name in pages() if name.startswith("docs/")}


def test_the_readme_installs_the_libraries_that_setup_does():
    def libraries(text):
        return set(re.findall(r"\b(?:z?lib[a-z]+|zlib1g)-dev\b", text))

    for_every_job = re.search(
        r"^system=\((.*?)\)", (PROJECT / "tools/setup").read_text(), re.M | re.S
    )
    assert libraries(code_of("README.md#featurecache")) == libraries(for_every_job[1])
