"""libfeaturecache as a C program meets it: installed, and through its public header alone."""

import os
import re
import subprocess

import numpy as np
import pytest

import featurecache as fc
from rig.build import BUILD, PROJECT
from rig.client import noise, save


def run(*command, **options):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    path = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", path, "--component", "library")
    return path


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libfeaturecache.so"))


def compile_with_pkg_config(library, source, program):
    environment = {**os.environ, "PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = run("pkg-config", "--cflags", "--libs", "featurecache", env=environment).split()
    run("cc", "-Wall", "-Werror", source, *flags, f"-Wl,-rpath,{library.parent}", "-o", program)
    return program


def check_example(program, data):
    source = noise(0, (200, 30))
    fc.warm(path := save(data / "a.npy", source))
    assert run(program, path, 100, 115) == f"<f2 (15, 30) shared {source[100, 0].tobytes().hex()}\n"


def test_the_example_builds_with_pkg_config(library, daemon, data, scratch):
    source = PROJECT / "examples" / "slice.c"
    check_example(compile_with_pkg_config(library, source, scratch / "slice"), data)


def test_the_example_builds_with_cmake(prefix, daemon, data, scratch):
    (scratch / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.22)
        project(user C)
        find_package(featurecache 0.1 REQUIRED)
        add_executable(slice "{PROJECT}/examples/slice.c")
        target_link_libraries(slice featurecache::featurecache)
        """
    )
    run("cmake", "-GNinja", "-S", scratch, "-B", scratch / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", scratch / "build")
    check_example(scratch / "build" / "slice", data)


def test_it_exports_its_header_and_needs_only_libc(prefix, library):
    header = re.sub(
        r"/\*.*?\*/|typedef.*?;", "", (prefix / "include/featurecache.h").read_text(), flags=re.S
    )
    declared = set(re.findall(r"\b(fc_\w+)\(", header))
    exported = re.findall(r" [^A] (\S+)", run("nm", "-D", "--defined-only", library))
    assert {re.fullmatch(r"(\w+)@@FEATURECACHE_\d", name)[1] for name in exported} == declared
    dynamic = run("readelf", "-d", library)
    assert set(re.findall(r"NEEDED.*\[(lib.*)\]", dynamic)) == {"libc.so.6"}
    assert "[libfeaturecache.so.1]" in dynamic


def test_every_call_from_c(any_cache, data):
    """tests/c/client_scenario.c knows what these hold."""
    grid = np.arange(2000 * 300, dtype="f4").reshape(2000, 300) % 2048
    save(data / "c.npy", grid)
    save(data / "f.npy", np.asfortranarray(grid.astype("f2")))
    np.savez_compressed(data / "z.npz", x=np.arange(5, dtype="i4"), n=np.int32(7))
    (data / "sub").mkdir()
    subprocess.run([BUILD / "tests" / "client_scenario"], cwd=data, check=True)
