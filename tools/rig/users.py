"""Other users, for tests that run as root. They need no account."""

from __future__ import annotations

import multiprocessing
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class User:
    """Its group has the same number as its uid."""

    uid: int
    groups: tuple[int, ...] = ()

    def become(self) -> None:
        os.setgroups(self.groups)
        os.setresgid(self.uid, self.uid, self.uid)
        os.setresuid(self.uid, self.uid, self.uid)

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Returns or raises what the function does in a new process of this user's."""
        with Session(self) as session:
            return session.run(function, *arguments)


class Session:
    """One process of a user's. It is forked, since that user may be unable to read Python itself.

    Functions travel by name, so they must be defined at the top of a module that is imported.
    """

    def __init__(self, user: User) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._serve, args=(user, theirs)
        )
        self._process.start()
        theirs.close()

    def prepare(self) -> None:
        """Runs in the new process, while that is still root."""

    def _serve(self, user: User, pipe: Connection) -> None:
        self.prepare()
        os.chdir("/")
        user.become()
        while True:
            function, arguments = pipe.recv()
            try:
                pipe.send((function(*arguments), None, ""))
            except Exception as error:
                pipe.send((None, error, traceback.format_exc()))

    def run(self, function: Callable[..., T], *arguments: object) -> T:
        self._pipe.send((function, arguments))
        result: T
        result, error, trace = self._pipe.recv()
        if error:
            raise error from RuntimeError(trace)
        return result

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: Any) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
