"""Drop-ins for Chainer's iterators that resume exactly, outlive their workers and send batches to devices."""

from .multiprocess import MultiprocessIterator
from .multithread import MultithreadIterator
from .serial import SerialIterator

__all__ = ["MultiprocessIterator", "MultithreadIterator", "SerialIterator"]
