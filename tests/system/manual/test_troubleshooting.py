"""Provokes every message that docs/troubleshooting.md quotes, and tries the cures that it gives."""

import random
import re
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from loading import save_clips

import featurecache as fc
from rig.client import Script, save
from rig.ctl import ctl, write_files
from rig.docs import pages, pattern_of
from rig.pods import Pod, can_mount
from rig.users import User


def quoted_messages():
    """Under each heading, the first column of its table of messages."""
    sections = pages()["docs/troubleshooting.md"].prose.split("\n## ")
    return {
        text.partition("\n")[0]: re.findall("`(.*?)`", "".join(re.findall(r"\n\| (.*?) \|", text)))
        for text in sections
        if "| Message |" in text
    }


def assert_explains(heading, *messages):
    """Each message that is quoted under the heading is in one of these."""
    quoted = quoted_messages()[heading]
    unseen = [text for text in quoted if not any(map(pattern_of(text).search, messages))]
    assert quoted
    assert not unseen, "\n".join(["The product says:", *messages])


def error_of(function, *arguments, **options):
    with pytest.raises(Exception) as raised:
        function(*arguments, **options)
    return str(raised.value)


def test_every_section_with_messages_has_a_test_here():
    assert not [name for name in quoted_messages() if f'"{name}"' not in Path(__file__).read_text()]


def test_no_room(start_daemon, data):
    write_files(data, 8, 1 << 20)
    start_daemon("--source", data, "--capacity", "4M")
    warm, pin = ctl("warm", data, expect=1).stderr, ctl("pin", data, expect=1).stderr
    assert_explains("The data does not fit", warm, pin, error_of(fc.warm, data))


def test_no_memory_to_parse(cgroup, start_daemon, data):
    np.savez_compressed(data / "a.npz", np.zeros(80 << 20, "u1"))
    start_daemon("--source", data, "--capacity", "1G", preexec_fn=cgroup(64 << 20).enter)
    assert_explains("A pickle is too large to parse", error_of(fc.open, data / "a.npz"))


def test_held_memory(daemon, data):
    assert_explains("The RAM is not given back", ctl("status").stdout)


def test_no_daemon(own_directory, start_daemon, data):
    path = save(data / "a.npy", np.arange(3))
    messages = [ctl("status", expect=3).stderr]
    messages.append(ctl("--socket", data / "none", "status", expect=3).stderr)
    with Script("fc.open(sys.argv[1])", path, FEATURECACHE_CAPACITY="lots") as script:
        messages.append(script.finish(1))

    daemon = start_daemon("--source", data)
    code = "say(fc.status()); wait(); fc.open(sys.argv[1])"
    with Script(code, path, FEATURECACHE_TIMEOUT="12") as script:
        script.hear()
        daemon.process.send_signal(signal.SIGSTOP)
        script.go()
        assert_explains("There is no daemon, or a read hangs", *messages, script.finish(1))


def test_a_file_that_does_not_open(daemon, data, scratch):
    np.savez(pose := data / "pose.npz", joints=np.ones((3, 2)), fps=25)
    (data / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    (data / "a.bin").write_bytes(bytes(100))
    safetensors.torch.save_file({"x": torch.ones(3).bfloat16()}, narrow := data / "a.safetensors")
    assert_explains(
        "A file does not open",
        error_of(fc.open, save(scratch / "a.npy", np.ones(3))),
        error_of(fc.open, pose),
        error_of(fc.open, pose, "joint"),
        error_of(fc.open, data / "a.h5"),
        error_of(lambda: fc.open(narrow)[:]),
        error_of(fc.open(pose, "joints")[:].fill, 0),
    )
    assert fc.open(data / "a.bin", dtype="uint16").shape == (50,)
    assert fc.open(narrow, framework="torch")[:].tolist() == [1, 1, 1]
    assert fc.open(pose, "joints", writable=True)[:].flags.writeable


@pytest.mark.skipif(not can_mount(), reason="a mount namespace takes CAP_SYS_ADMIN")
def test_a_file_that_a_container_cannot_open(daemon, data):
    (volume := data / "closed/team").mkdir(parents=True)
    save(volume / "a.npy", np.ones(3))
    volume.parent.chmod(0o700)
    with Pod({"/data": volume}, User(61001)) as pod:
        outside = error_of(pod.run, fc.keys, volume / "a.npy")
        closed = error_of(pod.run, fc.keys, "/data/a.npy")
    assert_explains("A file does not open in a container", outside, closed)

    volume.parent.chmod(0o701)
    with Pod({"/data": volume}, User(61001)) as pod:
        assert pod.run(fc.keys, "/data/a.npy") == [""]


def test_data_that_the_loader_refuses(daemon, data, monkeypatch):
    clips, _ = save_clips(data / "a", [5, 6, 7])
    moved, _ = save_clips(data / "b", [5, 6, 7])
    state = fc.Loader({"a": clips}, 3).state_dict()
    with pytest.warns(UserWarning) as unpaired:
        fc.Loader({"a": clips, "b": moved[::-1]}, 3)

    def first_batch(fields, **options):
        return next(iter(fc.Loader(fields, 3, **options)))

    messages = [
        error_of(fc.Clips, data),
        error_of(first_batch, {"a": fc.Clips(data / "a", axis=1)}),
        error_of(first_batch, {"a": clips, "b": moved[1:]}),
        str(unpaired[0].message),
        error_of(first_batch, {"a": fc.Window(clips, 8)}, short="drop"),
        error_of(fc.Loader({"a": moved}, 3).load_state_dict, state),
    ]
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert_explains("The loader refuses the data", *messages, error_of(first_batch, {"a": clips}))

    assert "**/*.npy" in messages[0]
    assert len(fc.Clips(data / "**/*.npy")) == 6
    assert len(first_batch({"a": clips}, rank=1)["index"]) == 2


def test_a_decoder_that_is_refused(daemon, data):
    path, lock = save(data / "a.npy", np.ones(3)), threading.Lock()

    def locked(file):
        with lock:
            return np.load(file)

    def noisy(file):
        return np.load(file) + random.random()

    fc.open(path, decode=fc.Decoder(noisy, version="1", check=False))
    changed = error_of(fc.open, path, decode=fc.Decoder(noisy, version="1"))
    assert_explains("A decoder is refused", error_of(fc.open, path, decode=locked), changed)
    assert fc.open(path, decode=fc.Decoder(locked, version="1"))[:].tolist() == [1, 1, 1]


def test_a_run_that_is_not_served(daemon, data, monkeypatch):
    read = sys.executable, "-c", f"open('{save(data / 'a.npy', np.ones(3))}', 'rb').read()"
    reports = [ctl("run", "--", *read).stderr, ctl("run", "--data", data, "--", *read).stderr]
    monkeypatch.delenv("PYTHONPATH")
    assert_explains(
        "`featurectl run` makes nothing faster", *reports, ctl("run", "--", *read).stderr
    )
