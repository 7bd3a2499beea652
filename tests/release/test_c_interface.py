"""The released header and library are still part of today's."""

import re

import numpy as np
import pytest
from builds import TODAY, run

from rig.client import noise, save


@pytest.fixture(scope="module")
def include_directory(tmp_path_factory):
    def install_header(build):
        prefix = tmp_path_factory.mktemp("prefix")
        run("cmake", "--install", build.directory, "--prefix", prefix, "--component", "library")
        return prefix / "include"

    return install_header


@pytest.fixture(scope="module")
def released_header(release, include_directory):
    text = (include_directory(release) / "featurecache.h").read_text()
    return re.sub(r"/\*.*?\*/", "", text, flags=re.S)


@pytest.fixture
def compile_with(include_directory, scratch):
    def compile_program(build, source):
        flags = "-Wall", "-Wextra", "-Werror", "-I", include_directory(build)
        run("cc", *flags, source, build.library, "-o", scratch / build.name)
        return scratch / build.name

    return compile_program


def exported_symbols(build):
    """Each with its version."""
    return set(re.findall(r" [^A] (\S+)", run("nm", "-D", "--defined-only", build.library)))


def soname(build):
    return re.search(r"SONAME.*\[(.*)\]", run("readelf", "-d", build.library))[1]


def test_every_symbol_is_still_exported(release):
    released = exported_symbols(release)
    assert "fc_open@@FEATURECACHE_1" in released
    assert released - exported_symbols(TODAY) == set()
    assert soname(TODAY) == soname(release)


def test_the_released_example_compiles_and_runs(release, compile_with, daemon, data):
    program = compile_with(TODAY, release.source / "examples/slice.c")
    daemon.ctl("warm", path := save(data / "a.npy", noise(0, (200, 30))))
    output = run(program, path, 100, 115, env=TODAY.environment(daemon))
    assert output == f"<f2 (15, 30) shared {np.load(path)[100, 0].tobytes().hex()}\n"


def test_every_function_has_its_released_type(release, released_header, compile_with, scratch):
    """C allows a second declaration only if its type is the same."""
    declarations = re.findall(r"^\w[^;{}]*\bfc_\w+\([^;]*;", released_header, re.M)
    assert len(declarations) >= len(exported_symbols(release))
    lines = "#include <featurecache.h>", *declarations, "int main(void) { return 0; }"
    (scratch / "declare.c").write_text("\n".join(lines))
    compile_with(TODAY, scratch / "declare.c")


def layout_expressions(header):
    yield from sorted(set(re.findall(r"\bFC_[A-Z_]+\b", header)))
    for name, body in re.findall(r"(struct fc_\w+) \{(.*?)\};", header, re.S):
        yield f"sizeof({name})"
        for member in re.findall(r"(\w+)(?:\[\w+\])?;", body):
            yield f"offsetof({name}, {member})"
            yield f"sizeof((({name} *)0)->{member})"


def test_constants_and_structs_are_unchanged(release, released_header, compile_with, scratch):
    """A released binary has them compiled in, and allocates the structs itself."""
    prints = [f'printf("{x} = %ld\\n", (long){x});' for x in layout_expressions(released_header)]
    lines = "#include <stdio.h>", "#include <featurecache.h>", "int main(void) {", *prints, "}"
    (scratch / "layout.c").write_text("\n".join(lines))
    today, released = (
        run(compile_with(build, scratch / "layout.c"), env=build.environment()).splitlines()
        for build in (TODAY, release)
    )
    assert "offsetof(struct fc_error, text) = 4" in released
    assert today == released
