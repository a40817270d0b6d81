"""Drop-ins for Chainer's iterators that resume exactly, outlive their workers and send batches to devices.

    batches = MultiprocessIterator(dataset, 64, n_processes=8)

An iterator is a stream of samples, in the order of Chainer's SerialIterator. Each sample has an *ordinal*: the number
of samples before it. A worker seeds its generators from the ordinal, and what it loads ahead is filed under it. So it
doesn't matter which worker loads a sample, or how often, and an iterator's whole state is its next ordinal.

`base.py` moves through the stream, `prefetch.py` decides what to load ahead, and `pool.py` looks after the workers.
"""

from .multiprocess import MultiprocessIterator
from .multithread import MultithreadIterator
from .serial import SerialIterator

__all__ = ["MultiprocessIterator", "MultithreadIterator", "SerialIterator"]
