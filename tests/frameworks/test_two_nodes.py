"""The manual's commands for shard="node", with two torchruns in place of two hosts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rig.daemon import Daemon
from rig.docs import run_shell
from rig.nfs import free_port

CLIPS = 64

TRAIN = """
import os
import featurecache as fc

fields = {name: fc.Window(fc.Clips(f"data/{name}"), 2) for name in ("w2v", "motion")}
with open(f"rank{os.environ['RANK']}.log", "w") as log:
    for batch in fc.Loader(fields, 4, shard="node", framework="numpy"):
        assert (batch["w2v"] == batch["motion"]).all()
        print(*batch["w2v"][:, 0], file=log)
"""


def test_each_node_caches_only_what_it_trains_on(data, scratch):
    for folder in ("w2v", "motion"):
        (data / folder).mkdir()
        for clip in range(CLIPS):
            np.save(data / folder / f"{clip}.npy", np.full(5, clip))
    (scratch / "train.py").write_text(TRAIN)
    cluster = {"NODES": 2, "FIRST_HOST": "127.0.0.1", "PET_MASTER_PORT": free_port()}

    def train(node):
        with Daemon(scratch / f"node{node}", "--source", data) as daemon:
            own = {"NODE": node, "FEATURECACHE_SOCKET": daemon.socket}
            run_shell("docs/loader.md#ranks-and-nodes", scratch, **cluster, **own)
            files = daemon.status()["files"]
        logs = [scratch / f"rank{8 * node + rank}.log" for rank in range(8)]
        clips = {int(word) for log in logs for word in log.read_text().split()}
        assert files == 2 * len(clips)
        return clips

    with ThreadPoolExecutor(2) as nodes:
        first, second = nodes.map(train, range(2))
    assert sorted([*first, *second]) == list(range(CLIPS))
