"""What a researcher does first, with nothing but the installed package: no daemon is running."""

import json
import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np

import featurecache as fc

DATA = Path("clips").resolve()


def rank(number):
    clips = fc.Clips(DATA)
    fields = {"audio": fc.Window(clips, 15, dtype="float32")}
    seen = []
    for batch in fc.Loader(fields, 4, rank=number, world_size=2, framework="numpy"):
        for rows, index, start in zip(batch["audio"], batch["index"], batch["start"], strict=True):
            assert np.array_equal(rows, np.load(clips.paths[index])[start : start + 15])
            seen.append(int(index))
    return seen


def main():
    assert Path(fc.__file__).is_relative_to(sys.prefix)
    DATA.mkdir()
    for number in range(16):
        clip = np.random.default_rng(number).random((100, 512)).astype("float16")
        np.save(DATA / f"{number:02}.npy", clip)
    try:
        fc.warm(DATA)
        with multiprocessing.get_context("spawn").Pool(2) as ranks:
            first, second = ranks.map(rank, range(2))
        assert sorted(first + second) == list(range(16))
        assert fc.status()["files"] == 16
    finally:
        subprocess.run(["featurectl", "stop"], check=True)
    subprocess.run(["featurectl", "warm", DATA], check=True)
    read = [sys.executable, "-c", f"open('{DATA}/00.npy', 'rb').read()"]
    report = subprocess.run(
        ["featurectl", "--json", "run", "--any-reader", *read], stdout=subprocess.PIPE
    )
    subprocess.run(["featurectl", "stop"], check=True)
    assert json.loads(report.stdout)["served_opens"] == 1
    print("the main job ran")


if __name__ == "__main__":
    main()
