"""The layouts in docs/recipes.md, against what a plain Dataset would give."""

import pickle

import numpy as np
import pytest
import torch
from loading import samples_of, save_clips, window_of
from numpy.testing import assert_array_equal
from torch.nn.utils.rnn import pad_sequence

from rig.client import noise
from rig.docs import run_python

pytestmark = pytest.mark.usefixtures("daemon")


@pytest.fixture
def recipe(data):
    return lambda name, **names: run_python(name, data=data, **names)


def rows_of(loader):
    """Each sample's clip, start and entries."""
    for batch in loader:
        for row, (index, start) in enumerate(samples_of([batch])):
            yield index, start, {name: values[row] for name, values in batch.items()}


def test_one_pickle_of_all_clips(recipe, data):
    clips = {
        f"/videos/{n}.wav": {
            "n_frames": length,
            "motion": [{"exp": noise(t, (1, 21, 3)), "t": noise(n, (1, 3))} for t in range(length)],
        }
        for n, length in enumerate([12, 40, 3, 10, 25])
    }
    (data / "motions.pkl").write_bytes(pickle.dumps(clips))
    samples = list(rows_of(recipe("docs/recipes.md#one-pickle-of-all-clips")["loader"]))

    assert sorted(index for index, _, _ in samples) == [0, 1, 3, 4]
    for _, start, sample in samples:
        frames = clips[sample["name"]]["motion"][start : start + 10]
        assert_array_equal(sample["motion"], [[*f["exp"].flat, *f["t"].flat] for f in frames])


def test_raw_tokens(recipe, data):
    tokens = np.random.default_rng(0).permutation(60000).astype("u2")
    tokens.tofile(data / "train.bin")
    x, y = map(torch.cat, zip(*recipe("docs/recipes.md#raw-tokens")["loader"], strict=True))
    starts = np.argsort(tokens)[x[:, 0]]

    assert (x.shape, x.dtype) == ((1000, 64), torch.int64)
    assert len(set(starts)) > 950
    assert_array_equal(x, [tokens[start : start + 64] for start in starts])
    assert_array_equal(y, [tokens[start + 1 : start + 65] for start in starts])


def test_raw_tokens_with_document_lengths(recipe, data):
    sizes = np.random.default_rng(0).integers(1, 120, 90, np.int32)
    tokens = np.arange(sizes.sum(), dtype="u2")
    tokens.tofile(data / "train.bin")
    np.save(data / "sizes.npy", sizes)
    documents = np.split(tokens.astype("i8"), sizes.cumsum())
    samples = list(rows_of(recipe("docs/recipes.md#raw-tokens-with-document-lengths")["loader"]))

    assert len(samples) == 90
    for index, start, sample in samples:
        assert_array_equal(sample["tokens"], window_of(documents[index], start, 64, -100)[0])


def test_latents_of_several_shapes(recipe, data):
    latents = [noise(n, (4, 8 + n % 3, 6)) for n in range(11)]
    for n, array in enumerate(latents):
        np.savez(data / f"{n:02}.npz", size=[1, 2], **{f"latents_{8 + n % 3}x6": array})
    samples = list(rows_of(recipe("docs/recipes.md#latents-of-several-shapes")["loader"]))

    assert sorted(index for index, _, _ in samples) == list(range(11))
    for index, _, sample in samples:
        assert_array_equal(sample["latents"], latents[index])


def test_whole_utterances_under_a_budget(recipe, data):
    _, frames = save_clips(data / "fbank", range(10, 200, 7))
    transcripts = [list(range(2, 3 + n)) for n in range(len(frames))]
    names = {"transcripts": transcripts, "torch": torch, "pad_sequence": pad_sequence}
    batches = list(recipe("docs/recipes.md#whole-utterances-under-a-budget", **names)["loader"])

    assert sorted(index for index, _ in samples_of(batches)) == list(range(len(frames)))
    assert max(batch["frames_mask"].numel() for batch in batches) <= 400
    for index, _, sample in rows_of(batches):
        assert_array_equal(sample["frames"], window_of(frames[index], 0, len(sample["frames"]))[0])
        padding = [1] * (len(sample["labels"]) - len(transcripts[index]))
        assert sample["labels"].tolist() == transcripts[index] + padding


def test_time_last_at_several_rates(recipe, data):
    shapes = {"spec": (33, 1), "soft": (5, 0.5), "wave": (1, 320)}
    for n in range(6):
        for kind, (channels, rate) in shapes.items():
            array = noise(n, (channels, int((20 + 6 * n) * rate)))
            torch.save(torch.from_numpy(array), data / f"{n}.{kind}.pt")
    samples = list(rows_of(recipe("docs/recipes.md#time-last-at-several-rates")["loader"]))

    assert len(samples) == 6
    for n, start, sample in samples:
        spec, soft, wave = (torch.load(data / f"{n}.{kind}.pt") for kind in shapes)
        assert torch.equal(sample["spec"], spec[:, start : start + 16])
        assert torch.equal(sample["content"], soft[:, start // 2 : start // 2 + 8])
        assert torch.equal(sample["wave"], wave[:, start * 320 : (start + 16) * 320])


def test_every_window_of_every_episode(recipe, data, monkeypatch):
    ends = np.cumsum(np.random.default_rng(0).integers(8, 40, 12))
    action = noise(0, (ends[-1], 2))
    np.save(data / "episode_ends.npy", ends)
    np.save(data / "action.npy", action)
    train, held_out = [], []
    for n, episode in enumerate(np.split(action, ends[:-1])):
        padded = np.pad(episode, [(1, 7), (0, 0)], "edge")
        windows = [padded[start : start + 16].tolist() for start in range(len(padded) - 15)]
        (train if n % 5 else held_out).extend(windows)

    def drawn(name):
        loader = recipe("docs/recipes.md#every-window-of-every-episode")[name]
        return [window for batch in loader for window in batch["action"].tolist()]

    assert sorted(drawn("loader")) == sorted(train)
    monkeypatch.setenv("WORLD_SIZE", "5")
    for rank in range(5):
        monkeypatch.setenv("RANK", str(rank))
        assert drawn("validation") == held_out[rank::5]


def test_an_image_beside_cached_features(recipe, data):
    _, audio = save_clips(data / "audio", [30, 17, 18, 50, 21])
    videos = [noise(n, (len(rows), 3, 4, 4)) for n, rows in enumerate(audio)]
    names = {"videos": videos, "read_frame": lambda video, at: video[at], "augment": np.negative}
    samples = list(
        rows_of(recipe("docs/recipes.md#an-image-beside-cached-features", **names)["loader"])
    )

    assert sorted(index for index, _, _ in samples) == [0, 2, 3, 4]
    for index, start, sample in samples:
        assert_array_equal(sample["audio"], audio[index][start - 2 : start + 16])
        assert_array_equal(sample["image"], -videos[index][start])
