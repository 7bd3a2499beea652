"""A small seeded dataset in every released format and layout, and the Clips that read it."""

import pickle

import numpy as np
import safetensors.numpy

import featurecache as fc
from rig.client import noise
from rig.workload import backdate

# Some clips are shorter than any window.
LENGTHS = [1, 2, 3, *np.random.default_rng(0).integers(4, 60, 38).tolist()]
COUNT = len(LENGTHS)
TRUNCATED, WRONG_SHAPE = 5, 17

CLIPS = {
    "audio": lambda top: fc.Clips(top / "audio"),
    "glob": lambda top: fc.Clips(f"{top}/video/**/*.npy"),
    "paths": lambda top: fc.Clips(sorted((top / "audio").iterdir())),
    "frames": lambda top: fc.Clips(top / "motion", "motion/exp"),
    "key list": lambda top: fc.Clips(top / "motion", ["motion/exp", ("motion", "scale")]),
    "time last": lambda top: fc.Clips(top / "spectra", "mel", axis=1),
    "integers": lambda top: fc.Clips(top / "spectra", "units"),
    "safetensors": lambda top: fc.Clips(top / "latents", "latent"),
    "mixed dtypes": lambda top: fc.Clips(top / "mixed"),
    "skipped": lambda top: fc.Clips(top / "damaged", on_error="skip"),
    "packed": lambda top: fc.Clips.packed(top / "single/packed.npy", LENGTHS),
    "packed keys": lambda top: fc.Clips.packed(top / "single/packed.npz", LENGTHS, ["a", "b"]),
}


def write_corpus(top):
    import torch  # slow to import, and most programs that use this module do without it

    def new(name):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        return top / name

    for clip, rows in enumerate(LENGTHS):
        name = f"clip{clip:02}"
        exp, scale = noise(clip, (rows, 1, 3), "f4"), noise(clip + 100, (rows, 1), "f8")
        frames = [{"exp": exp[row], "scale": scale[row]} for row in range(rows)]
        new(f"motion/{name}.pkl").write_bytes(pickle.dumps({"motion": frames, "fps": 25}))
        np.save(new(f"audio/{name}.16k.npy"), noise(clip + 200, (2 * rows, 6)))
        video = noise(clip + 300, (rows, 2, 3), "f4") / 7
        np.save(new(f"video/{clip // 10}/{name}.npy"), np.array(video, order="CF"[clip % 2]))
        (np.savez, np.savez_compressed)[clip % 2](
            new(f"spectra/{name}.npz"),
            mel=noise(clip + 400, (4, rows * 3 // 2), "f4"),
            units=noise(clip + 500, (rows,), "i2"),
        )
        latent = {"latent": noise(clip + 600, (rows, 4))}
        safetensors.numpy.save_file(latent, new(f"latents/{name}.safetensors"))
        np.save(new(f"mixed/{name}.npy"), noise(clip + 700, (rows, 3), ("f2", "f4")[clip % 2]))
        np.save(new(f"damaged/{name}.npy"), noise(clip + 800, (rows, 2 + (clip == WRONG_SHAPE))))
    new(f"damaged/clip{TRUNCATED:02}.npy").write_bytes(b"\x93NUMPY")

    total = sum(LENGTHS)
    np.save(new("single/packed.npy"), noise(1, (total, 5)))
    np.savez(new("single/packed.npz"), a=noise(2, (total, 2)), b=noise(3, (total,), "f4"))
    np.save(new("single/large.npy"), noise(4, (3000, 1024)))
    noise(5, (404,), "u2").tofile(new("single/tokens.bin"))
    torch.save({"weight": torch.from_numpy(noise(6, (20, 3), "f4"))}, new("single/model.pt"))
    for path in top.rglob("*"):
        backdate(path).chmod(0o755 if path.is_dir() else 0o644)  # the NFS server squashes root


def files_of(top):
    return sorted(path for path in top.rglob("*") if path.is_file())
