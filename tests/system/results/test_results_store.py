"""Storing a result and reading it back."""

import os
import signal

import numpy as np
import pytest
from decoded import TAG, array_in, encoded, exists, put, read, rows, state, store, tag, version_of

import featurecache as fc
from featurecache import _core
from rig.client import assert_same, noise
from rig.daemon import eventually

pytestmark = pytest.mark.sanitized


def clip_set(paths):
    entries = np.array([(file, 0, 0, -1) for file in range(len(paths))])
    return _core.ClipSet(tuple((str(path), TAG) for path in paths), (((None,), 0, None),), entries)


def gather(clips, index, held=None):
    out, mask = np.zeros((len(index), 4, 64), "f4"), np.zeros((len(index), 4), bool)
    column = "<f4", "<f4", (64,), (0, 256, 0, 256), bytes(4)
    start = np.full(len(index), 3)
    job = clips, np.array(index), start, 4, (column,), (out,), _core.PAD_VALUE, mask, held
    _core.ClipSet.gather((job,), 1, None)
    return out


def test_a_result_is_read_without_the_daemon(daemon, data):
    path = put(data / "a.flac")
    with pytest.raises(_core.NotDecoded) as missing:
        read(path)
    assert missing.value.filename == str(path)
    assert_same(store(path, rows(1)), rows(1))
    assert not exists(path, tag(code="edited"))
    assert daemon.status()["source_bytes"] == 0

    daemon.process.send_signal(signal.SIGSTOP)
    reader = _core.Reader((path, TAG), None)
    assert reader.path == str(path)
    assert_same(reader[5:9], rows(1)[5:9])


@pytest.mark.parametrize("name", ["", "a:b/c", "//é/..", "x" * 100])
def test_a_decoder_may_have_any_name(daemon, data, name):
    path = put(data / "a")
    store(path, rows(1), tag(name))
    assert_same(read(path, tag(name)), rows(1))
    assert _core.File((path, tag(name))).path == str(path)


@pytest.mark.parametrize("bad", ["", "read", "read:12", "read:" + "g" * 32, tag("x" * 101)])
def test_a_malformed_tag_is_refused(bad):
    with pytest.raises(OSError, match="32 hex digits"):
        _core.File(("/a", bad))


def test_the_errors_of_the_source_come_first(daemon, data):
    for attempt in read, state:
        with pytest.raises(FileNotFoundError):
            attempt(data / "missing")
        with pytest.raises(IsADirectoryError):
            attempt(data)
        with pytest.raises(fc.NotServed):
            attempt(data.parent)


def test_a_result_of_many_pieces_is_returned_even_with_no_room(any_cache, data, request):
    path, array = put(data / "a"), noise(1, (9000, 300), "f4")
    assert_same(store(path, array), array)
    assert exists(path) == (request.node.callspec.params["any_cache"] == "daemon")


def test_an_uncached_result_has_its_own_bytes(no_room, data):
    path, content = put(data / "a"), bytearray(encoded(rows(1, 9000)))
    with _core.Claim((path, TAG), True) as claim:
        file = claim.store(version_of(path), content)
    want = bytes(content)
    content[:] = bytes(len(content))
    assert file.buffer(False, True).tobytes() == want


def test_bytes_that_do_not_parse_are_not_kept(daemon, data):
    path = put(data / "a")
    with _core.Claim((path, TAG), True) as claim:
        for content in b"", b"not a pickle", encoded(rows(1))[:-500]:
            with pytest.raises(fc.FormatError, match=str(path)):
                claim.store(version_of(path), content)
            assert not exists(path)
        assert_same(array_in(claim.store(version_of(path), encoded(rows(1)))), rows(1))


def test_a_result_of_an_old_version_is_refused(any_cache, data):
    path = put(data / "a")
    with _core.Claim((path, TAG), True) as claim:
        old = version_of(path)
        put(path, b"new")
        with pytest.raises(_core.Stale):
            claim.store(old, encoded(rows(1)))
        assert not exists(path)
        assert_same(array_in(claim.store(version_of(path), encoded(rows(2)))), rows(2))


@pytest.mark.parametrize("change", [lambda path: put(path, b"new"), os.unlink])
def test_a_changed_source_drops_its_results(start_daemon, data, change):
    daemon = start_daemon("--source", data, "--revalidate", 0.2)
    path = put(data / "a")
    store(path, rows(1))
    reader = _core.Reader((path, TAG), None)
    assert reader._is_hot()
    change(path)
    eventually(lambda: not reader._is_hot())
    with pytest.raises((_core.NotDecoded, FileNotFoundError)):
        read(path)
    eventually(lambda: daemon.status()["memory"]["used"] == 0)


def test_every_name_of_a_file_has_its_result(daemon, data):
    path = put(data / "a")
    (data / "link").symlink_to(path)
    store(data / "link", rows(1))
    assert_same(read(path), rows(1))


def test_no_fill_reads_only_what_is_asked_for(daemon, data):
    content = np.random.default_rng(1).bytes(100_000)
    file = _core.File(put(data / "a", content), _core.NO_FILL)
    assert file.buffer(False, False, 70, 900).tobytes() == content[70:970]
    assert file.fetch(np.int64(5).tobytes(), (10,), (1,), 1)[0].tobytes() == content[5:15]
    daemon.ctl("warm", put(data / "b", b""))  # queued after any fill of `a`
    status = daemon.status()
    assert (status["files"], status["source_bytes"]) == (1, 910)
    daemon.ctl("warm", data / "a")
    assert _core.File(data / "a", _core.NO_FILL).mapped


def test_clips_pass_over_what_is_not_decoded(daemon, data):
    paths = [put(data / name) for name in "ab"]
    store(paths[0], rows(1))
    clips, both = clip_set(paths), np.arange(2)
    clips.map_cached()
    clips.prefetch(both, None)
    assert clips.measure(both, None).tolist() == [100, -1]
    assert [type(each) for each in clips.open(both, 0)] == [_core.File, _core.NotDecoded]
    assert_same(gather(clips, [0])[0], rows(1)[3:7])
    with pytest.raises(_core.NotDecoded) as missing:
        gather(clips, [0, 1])
    assert missing.value.filename == str(paths[1])


def test_held_files_are_gathered_when_the_cache_has_lost_them(any_cache, data):
    paths, held = [put(data / name) for name in "abc"], {}
    for number, path in enumerate(paths):
        with _core.Claim((path, TAG), True) as claim:
            held[number] = claim.store(version_of(path), encoded(rows(number, 10 + number)))
    any_cache.ctl("evict", "--all")
    clips = clip_set(paths)
    want = np.stack([rows(number, 10 + number)[3:7] for number in (2, 0, 2)])
    assert_same(gather(clips, [2, 0, 2], held), want)
    with pytest.raises(IndexError):
        gather(clips, [0], {3: held[0]})
    with pytest.raises(TypeError):
        gather(clips, [0], {0: "a"})


def test_a_store_gives_up_while_its_source_is_down(nfs_daemon, proxy, data, monkeypatch):
    cached, other = put(data / "a"), put(data / "b")
    store(cached, rows(1))
    with _core.Claim((other, TAG), True) as claim:
        version = version_of(other)
        proxy.stall()
        monkeypatch.setenv("FEATURECACHE_TIMEOUT", "1")
        with pytest.raises(fc.Unavailable):
            claim.store(version, encoded(rows(2, 20_000)))
    assert_same(read(cached), rows(1))
