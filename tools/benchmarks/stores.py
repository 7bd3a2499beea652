"""Places to keep the audio, each set up as its own documentation advises.

Each is a function that loads or converts the files, and returns a way to take a batch of windows.
Those that have no batch call of their own copy into one reused buffer on huge pages, which is the
fastest way that we know to write it by hand.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import featurecache as fc
from benchmarks.gather import SHAPE, Integers, Method
from rig.daemon import Daemon, eventually
from rig.workload import AUDIO_WIDTH, FRAMES, WINDOW, Workload


@dataclass
class Site:
    """What a store is given. `copies` is for converted files, and `pids` for its servers."""

    files: Workload
    copies: Path
    scratch: Path
    stack: contextlib.ExitStack
    pids: list[int] = field(default_factory=list)
    reads_originals: bool = False  # for every batch

    def serve(self, *command: Any) -> subprocess.Popen[bytes]:
        server = self.stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        self.stack.callback(server.terminate)
        self.pids.append(server.pid)
        return server


def _copying(window: Callable[[int, int], Any]) -> Method:
    out = np.zeros(SHAPE, np.float16)
    slots = list(out)

    def batch(index: Integers, start: Integers) -> Any:
        for slot, i, s in zip(slots, index.tolist(), start.tolist(), strict=True):
            slot[...] = window(i, s)
        return out

    return batch


def _slicing(arrays: Sequence[NDArray[Any]]) -> Method:
    return _copying(lambda i, s: arrays[i][s : s + WINDOW])


def featurecache(site: Site) -> Method:
    flags = ["--source", site.files.root, "--capacity", 2 * site.files.size]
    daemon = site.stack.enter_context(Daemon(site.scratch, *flags))
    os.environ["FEATURECACHE_SOCKET"] = str(daemon.socket)
    site.pids.append(daemon.process.pid)
    clips = fc.Clips(site.files.audio)
    return lambda index, start: clips.gather(index, start, WINDOW, threads=1)[0]


def page_cache(site: Site) -> Method:
    """vmtouch locks the files in RAM. The first batch does not wait for it."""
    if not shutil.which("vmtouch"):
        raise ImportError("no vmtouch on the PATH")
    site.reads_originals = True
    site.serve("vmtouch", "-l", *site.files.audio)
    return _slicing([np.asarray(np.load(path, mmap_mode="r")) for path in site.files.audio])


def _one_mapped_tensor(site: Site) -> torch.Tensor:
    from tensordict import MemoryMappedTensor

    shape = (site.files.count * FRAMES, AUDIO_WIDTH)
    rows = MemoryMappedTensor.empty(shape, dtype=torch.float16, filename=site.copies / "audio")
    for i, path in enumerate(site.files.audio):
        rows[i * FRAMES : (i + 1) * FRAMES] = torch.from_numpy(np.load(path))
    return rows


def _row_numbers(index: Integers, start: Integers) -> torch.Tensor:
    return torch.from_numpy((index * FRAMES + start)[:, None] + np.arange(WINDOW))


def tensordict(site: Site) -> Method:
    """One index operation for each batch."""
    rows = _one_mapped_tensor(site)
    return lambda index, start: rows[_row_numbers(index, start)]


def tensordict_with_out(site: Site) -> Method:
    """Not in its documentation, but much faster."""
    rows, out = _one_mapped_tensor(site), torch.from_numpy(np.zeros(SHAPE, np.float16))

    def batch(index: Integers, start: Integers) -> Any:
        torch.index_select(rows, 0, _row_numbers(index, start).ravel(), out=out.flatten(0, 1))
        return out

    return batch


def vineyard(site: Site) -> Method:
    """One host needs neither etcd nor the TCP port. Each clip is put once, and got with no copy."""
    import vineyard.bdist

    socket = site.scratch / "sock"
    program = Path(vineyard.bdist.__file__).with_name("vineyardd")
    size = f"--size={2 * site.files.size}"
    server = site.serve(program, f"--socket={socket}", size, "--meta=local", "--rpc=false")
    eventually(lambda: socket.exists() or server.poll() is not None)
    client = vineyard.connect(str(socket))
    site.stack.callback(client.close)
    return _slicing([client.get(client.put(np.load(path))) for path in site.files.audio])


def _as_record(path: str) -> dict[str, Any]:
    return {"audio": np.load(path)}


def litdata(site: Site) -> Method:
    """optimize() into chunks of 64 MB, and read_window(), which is its call for this job."""
    from litdata import StreamingDataset, TemporalArrayLoader, optimize

    optimize(
        _as_record,
        list(map(str, site.files.audio)),
        str(site.copies),
        chunk_bytes="64MB",
        item_loader=TemporalArrayLoader(),
        reorder_files=False,
        keep_data_ordered=True,
        verbose=False,
    )
    dataset = StreamingDataset(str(site.copies), item_loader=TemporalArrayLoader())
    return _copying(lambda i, s: dataset.read_window(i, s, WINDOW)["audio"])


# The name to show, the set-up, and the package that it imports.
STORES: dict[str, tuple[Callable[[Site], Method], str | None]] = {
    "featurecache": (featurecache, None),
    "vmtouch, maps kept open": (page_cache, None),
    "Vineyard": (vineyard, "vineyard"),
    "tensordict, with out=": (tensordict_with_out, "tensordict"),
    "tensordict": (tensordict, "tensordict"),
    "LitData": (litdata, "litdata"),
}
