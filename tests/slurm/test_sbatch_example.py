import os
import re
import subprocess

import numpy as np

from rig import workload
from rig.build import PROJECT
from rig.docs import code_of


def test_the_cluster_reads_the_dataset_once(cluster, proxy, data, shared):
    lengths = np.random.default_rng(0).integers(100, 300, 64).tolist()
    size = workload.generate(data, lengths, width=2048).size
    output = shared / "output"
    sbatch = code_of("docs/slurm.md#a-job-on-several-nodes")
    sbatch = sbatch.replace("--nodes=4 --gpus-per-node=8", f"--nodes=2 --wait --output={output}")
    job = subprocess.run(
        [*sbatch.split(), "--epochs", "3", "--batch-size", "4"],
        cwd=PROJECT,
        env={**os.environ, "RANKS_PER_NODE": "2"},
    )
    text = output.read_text()
    print(text)
    assert job.returncode == 0

    shares = [int(count) for count in re.findall(r"Warmed (\d+) files", text)]
    assert len(shares) == 2
    assert sum(shares) == 3 * len(lengths)
    assert re.findall(r"^epoch (\d): .* loss \d", text, re.M) == ["0", "1", "2"]
    print(f"The server sent {proxy.bytes:,} bytes for {size:,}: {proxy.bytes / size:.3f}x")
    assert 1 <= proxy.bytes / size <= 1.05
