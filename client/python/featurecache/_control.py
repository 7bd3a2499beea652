"""featurectl's verbs. Each returns the daemon's reply, and raises where featurectl exits 1."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import pathlib
from collections.abc import Iterable
from typing import Any, TypeAlias

from featurecache import _core
from featurecache._core import Unavailable
from featurecache._files import Path

Reply: TypeAlias = "dict[str, Any]"
Targets: TypeAlias = "Path | Iterable[Path]"

_POLL_SECONDS = 1


def _offer_bundled_daemon() -> None:
    """bin/ is inside an installed package, or two levels above it in a build directory."""
    package = pathlib.Path(__file__).parent
    for top in (package, package.parent.parent):
        if os.access(program := top / "bin" / "featurecached", os.X_OK):
            _core.set_program(program)
            return


_offer_bundled_daemon()


def _flatten(targets: Iterable[Targets]) -> list[str]:
    """warm(a, b) and warm([a, b]) mean the same."""
    flat = []
    for target in targets:
        for one in [target] if isinstance(target, (str, bytes, os.PathLike)) else target:
            name = os.fsdecode(one)
            # A relative path is sent as it is, because it may be the name of a dataset.
            flat.append(_core.absolute(name) if os.path.isabs(name) or not name else name)
    return flat


def _about(targets: Iterable[Targets], required: bool = True) -> Reply:
    names = _flatten(targets)
    # No argument can mean "everything". An empty list must not mean that by accident.
    if not names and (required or targets):
        raise ValueError("name at least one file, directory or dataset")
    relative = not all(map(os.path.isabs, names))
    return {"targets": names or None, "cwd": os.getcwd() if relative else "/"}


def _ask(verb: str, wait: bool = False, **fields: Any) -> Reply:
    """A daemon that restarts forgets its jobs, so the request is then made again."""
    request = {"verb": verb} | {key: value for key, value in fields.items() if value is not None}
    retry = _core.RetryTimer()
    while True:
        with contextlib.closing(_core.Connection()) as connection:
            try:
                reply: Reply = json.loads(connection.control(json.dumps(request)))
                while wait and reply["state"] not in ("done", "cancelled"):
                    if reply.get("waiting"):
                        retry.pause(reply["waiting"])
                    else:
                        retry = _core.RetryTimer()
                    again = {"verb": "wait", "job": reply["job"], "seconds": _POLL_SECONDS}
                    reply = json.loads(connection.control(json.dumps(again)))
            except Unavailable as error:
                retry.pause(error.strerror or "")
                continue
        _raise_failures(reply)
        return reply


def _raise_failures(reply: Reply) -> None:
    if failures := reply.get("failures"):
        first, others = failures[0], reply["failed"] - 1
        text = first["error"] + (f" (and {others} more failed)" if others else "")
        raise _core.make_error(first["errno"], text, first["path"])


def _globs(globs: str | Iterable[str] | None) -> list[str] | None:
    if globs is None:
        return None
    return [globs] if isinstance(globs, str) else list(globs)


def warm(
    *paths: Targets,
    name: str | None = None,
    include: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    pin: bool = False,
    ttl: float | str | None = None,
    shard: tuple[int, int] | str | None = None,
    shard_by: str = "prefix",
    rate: int | str | None = None,
    to: str = "ram",
    wait: bool = True,
    dry_run: bool = False,
) -> Reply:
    """Fetches files and directory trees, and returns once they are cached.

    The daemon continues if this call is interrupted. If the files do not all fit, it caches those
    that do, and an OSError with errno ENOSPC says how much that is.
    """
    about = _about(paths)
    if isinstance(shard, str):
        first, _, count = shard.partition("/")
        shard = int(first), int(count)
    if shard_by != "prefix" and shard is None:
        raise ValueError("shard_by needs shard=(I, N)")
    rule = [] if shard_by == "prefix" else [shard_by]
    job = _ask(
        "warm",
        wait or dry_run,
        **about,
        name=name,
        include=_globs(include),
        exclude=_globs(exclude),
        pin=pin,
        ttl=_core.parse_time(ttl) if isinstance(ttl, str) else ttl,
        shard=shard and [*shard, *rule],
        rate=_core.parse_size(rate) if isinstance(rate, str) else rate and int(rate),
        to=to,
        dry_run=dry_run,
    )
    subject = about["targets"][0]
    if job.get("refusal"):
        raise OSError(errno.ENOSPC, job["refusal"], subject)
    if job["state"] == "cancelled":
        raise OSError(errno.ECANCELED, "the warm was cancelled", subject)
    if job["state"] == "done" and job["unfit_files"] and not dry_run:
        fitted, total = (_core.format_size(job[key]) for key in ("done_bytes", "bytes"))
        raise OSError(errno.ENOSPC, f"only {fitted} of {total} fit in the cache", subject)
    return job


def pin(*targets: Targets, ttl: float | str | None = None) -> Reply:
    """Warms the targets and protects them from eviction, for `ttl` or until unpin()."""
    return warm(*targets, pin=True, ttl=ttl)


def unpin(*targets: Targets) -> Reply:
    return _ask("unpin", **_about(targets))


def cancel(*targets: Targets) -> Reply:
    """Stops a warm."""
    return _ask("cancel", **_about(targets))


def evict(*targets: Targets, all: bool = False, force: bool = False, disk: bool = False) -> Reply:
    """Frees their RAM. Pinned files need `force`, and `disk` drops the disk tier's copy too."""
    return _ask("evict", **_about(targets, required=not all), all=all, force=force, disk=disk)


def refresh(*targets: Targets) -> Reply:
    """Checks the source now, for everything by default. No later read sees an older version."""
    return _ask("refresh", **_about(targets, required=False))


def verify(*targets: Targets) -> Reply:
    """Compares cached bytes with the source, for everything by default."""
    return _ask("verify", True, **_about(targets, required=False))


def status() -> Reply:
    """What `featurectl status --json` prints."""
    return _ask("status")


def clients() -> list[Reply]:
    """Who is connected, and what they hold."""
    return list(_ask("clients")["clients"])
