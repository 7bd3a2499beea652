"""fc.file(), beside a file that Python opens."""

import errno
import io
import os
import random

import pytest

import featurecache as fc
from rig.workload import backdate


@pytest.fixture
def path(data):
    (data / "a.bin").write_bytes(random.Random(0).randbytes(6 << 20))
    backdate(data / "a.bin")
    return data / "a.bin"


@pytest.mark.parametrize("warm", [False, True])
def test_random_calls_give_what_a_real_file_gives(daemon, path, warm):
    def read_into(file, size):
        buffer = bytearray(size)
        return file.readinto(buffer), buffer

    if warm:
        fc.warm(path)
    rng = random.Random(1)
    with fc.file(path) as ours, open(path, "rb") as real:
        assert (ours.name, ours.seekable(), ours.writable()) == (str(path), True, False)
        for _ in range(400):
            size = rng.choice([0, 1, 7, 5000, 300_000])
            call = rng.choice(
                [
                    lambda file, size: file.read(size),
                    read_into,
                    lambda file, size: file.readline(size),
                    lambda file, size: file.seek(size),
                    lambda file, size: file.seek(size, io.SEEK_CUR),
                    lambda file, size: file.seek(-size, io.SEEK_END),
                ]
            )
            assert (call(ours, size), ours.tell()) == (call(real, size), real.tell())
        assert ours.read() == real.read()
        with pytest.raises(io.UnsupportedOperation):
            ours.write(b"x")
    with pytest.raises(ValueError, match="closed"):
        ours.read()


def test_only_the_ranges_that_are_read_are_fetched(no_room, path):
    with fc.file(path) as file:
        for offset in (5 << 20, 1 << 20, 3 << 20):
            file.seek(offset)
            assert file.read(1000) == path.read_bytes()[offset : offset + 1000]
    assert fc.status()["source_bytes"] < 8000


def test_it_never_mixes_two_versions(any_cache, path):
    old = path.read_bytes()
    with fc.file(path) as file:
        head = file.read(10)
        path.with_suffix(".new").write_bytes(bytes(len(old)))
        os.replace(path.with_suffix(".new"), path)
        fc.refresh()
        try:
            assert head + file.read() == old
        except OSError as error:
            assert error.errno == errno.ESTALE
