"""Messages and buffers between the main process and a replica, in memory that no /dev/shm limit applies to."""

from __future__ import annotations

import mmap
import os
import pickle
import socket
import tempfile
from typing import IO, Any, Callable

import numpy


def memory_file(size: int = 0) -> int:
    """The descriptor of a file with no name, which goes when its last user does."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("chainer-guard-replica")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, size)
    return descriptor


def mapped(descriptor: int, dtype: Any) -> Any:
    return numpy.frombuffer(mmap.mmap(descriptor, 0), dtype)


class Channel:
    """One end of a conversation in strict turns.

    A message is written whole to a shared file, and one byte on a socket announces it. So a sender never blocks, and a
    reader never sees half a message, whenever the other side stops or dies.
    """

    def __init__(self, bell: int, mailbox: int) -> None:
        self.bell = socket.socket(fileno=bell)
        self.bell.setblocking(True)  # The script may have set a default timeout.
        self.mailbox = mailbox

    @classmethod
    def pair(cls) -> tuple[Channel, Channel]:
        near, far = socket.socketpair()
        mailbox = memory_file()
        return cls(near.detach(), mailbox), cls(far.detach(), os.dup(mailbox))

    @property
    def descriptors(self) -> tuple[int, int]:
        return self.bell.fileno(), self.mailbox

    def send(self, message: Any, dump: Callable[[Any, IO[bytes]], None] = pickle.dump) -> None:
        with open(self.mailbox, "wb", closefd=False) as file:
            file.seek(0)
            dump(message, file)
        self.bell.send(b"!", getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> Any:
        """Raises ConnectionError if the other side has gone."""
        self.wait()
        return self.read()

    def wait(self) -> None:
        if not self.bell.recv(1):
            raise ConnectionResetError

    def read(self) -> Any:
        with open(self.mailbox, "rb", closefd=False) as file:
            file.seek(0)
            return pickle.load(file)

    def close(self) -> None:
        self.bell.close()
        os.close(self.mailbox)
