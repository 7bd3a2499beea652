"""Real readers. Each class writes a small dataset, and reads every value of it back.

`python real_readers.py NAME DIRECTORY` prints a digest of one epoch.
"""

import hashlib
import io
import sys
import tarfile
from pathlib import Path

import numpy as np

# The largest makes a file of over 1 MiB, which is shared and not copied.
ARRAYS = {
    f"clip{number}": np.random.default_rng(number).random((rows, 64), "f4")
    for number, rows in enumerate([3, 200, 6000])
}


class H5py:
    def write(self, root):
        import h5py

        with h5py.File(root / "a.h5", "w") as file:
            for name, array in ARRAYS.items():
                file.create_dataset(name, data=array, chunks=True)

    def read(self, root):
        import h5py

        with h5py.File(root / "a.h5") as file, h5py.File(root / "a.h5") as again:
            return [file[name][:] for name in again]


class Lmdb:
    def write(self, root):
        import lmdb

        with lmdb.open(str(root)) as database, database.begin(write=True) as transaction:
            for name, array in ARRAYS.items():
                transaction.put(name.encode(), array.tobytes())

    def read(self, root):
        import lmdb

        with (
            lmdb.open(str(root), readonly=True, lock=False) as database,
            database.begin() as transaction,
        ):
            return [value for _, value in transaction.cursor()]


class Pyarrow:
    def write(self, root):
        import pyarrow.parquet

        table = pyarrow.table({"x": ARRAYS["clip2"].ravel()})
        pyarrow.parquet.write_table(table, root / "a.parquet")
        with pyarrow.ipc.new_file(str(root / "a.arrow"), table.schema) as file:
            file.write(table)

    def read(self, root):
        import pyarrow.parquet

        mapped = pyarrow.ipc.open_file(pyarrow.memory_map(str(root / "a.arrow"))).read_all()
        return [
            table["x"].to_numpy()
            for table in (mapped, pyarrow.parquet.read_table(root / "a.parquet"))
        ]


class Datasets:
    def write(self, root):
        import datasets

        datasets.Dataset.from_dict({"x": list(ARRAYS.values())}).save_to_disk(root)

    def read(self, root):
        import datasets

        return [np.array(row["x"]) for row in datasets.load_from_disk(root)]


class Webdataset:
    def write(self, root):
        with tarfile.open(root / "0.tar", "w") as archive:
            for name, array in ARRAYS.items():
                member = tarfile.TarInfo(f"{name}.bin")
                member.size = array.nbytes
                archive.addfile(member, io.BytesIO(array.tobytes()))

    def read(self, root):
        import webdataset

        return [
            sample["bin"]
            for sample in webdataset.WebDataset(str(root / "0.tar"), shardshuffle=False)
        ]


class Zarr:
    def write(self, root):
        import zarr

        zarr.create_array(root, data=ARRAYS["clip2"], chunks=(1000, 64))

    def read(self, root):
        import zarr

        return [zarr.open(root, mode="r")[:]]


class Kaldiio:
    def write(self, root):
        import kaldiio

        kaldiio.save_ark(str(root / "a.ark"), ARRAYS, scp=str(root / "a.scp"))

    def read(self, root):
        import kaldiio

        return list(kaldiio.load_scp(str(root / "a.scp")).values())


class FilePerArray:
    def write(self, root):
        for name, array in ARRAYS.items():
            self.save(str(root / f"{name}{self.suffix}"), array)

    def read(self, root):
        return [self.load(str(path)) for path in sorted(root.iterdir())]


class Soundfile(FilePerArray):
    suffix = ".flac"

    def save(self, path, array):
        import soundfile

        soundfile.write(path, array.ravel(), 16000)

    def load(self, path):
        import soundfile

        return soundfile.read(path)[0]


class Pillow(FilePerArray):
    suffix = ".png"

    def save(self, path, array):
        from PIL import Image

        Image.fromarray(array.view("u1")).save(path)

    def load(self, path):
        from PIL import Image

        return np.array(Image.open(path))


class Joblib(FilePerArray):
    suffix = ".joblib"

    def save(self, path, array):
        import joblib

        joblib.dump({"x": array}, path)

    def load(self, path):
        import joblib

        return np.stack([joblib.load(path, mode)["x"] for mode in (None, "r")])


class SafeOpen(FilePerArray):
    suffix = ".safetensors"

    def save(self, path, array):
        import safetensors.numpy

        safetensors.numpy.save_file({"x": array}, path)

    def load(self, path):
        import safetensors

        with safetensors.safe_open(path, "pt") as file:
            return file.get_slice("x")[1:].numpy()


READERS = {
    kind.__name__.lower(): kind()
    for kind in (
        H5py,
        Lmdb,
        Pyarrow,
        Datasets,
        Webdataset,
        Zarr,
        Kaldiio,
        Soundfile,
        Pillow,
        Joblib,
        SafeOpen,
    )
}


def digest(name, root):
    values = READERS[name].read(root)
    assert values
    return hashlib.sha256(b"".join(bytes(memoryview(value)) for value in values)).hexdigest()


if __name__ == "__main__":
    print(digest(sys.argv[1], Path(sys.argv[2])))
