"""What the three iterators share: the ordinal in the stream, saving it, bad samples and devices."""

from __future__ import annotations

import contextlib
import math
import os
from typing import Any

import chainer
import numpy
from chainer.iterators.order_samplers import ShuffleOrderSampler

from ..core.devices import resolve_devices
from ..core.rundir import events, heartbeat
from . import order, samplers
from .batches import Batch, DeviceBatch
from .loading import Loaded, blame, is_samples_fault
from .order import Dataset, IteratorState, OrderSampler, Span
from .transfer import Transfer

MOST_SKIPPED = 0.05
"""The share of an epoch's samples that `on_error="skip"` leaves out before it gives up."""


class GuardedIterator(chainer.dataset.Iterator):
    """Moves through a dataset exactly as stock SerialIterator does. Subclasses decide only where samples are read."""

    _ORDER_KEYS = ("order", "_order")
    _PROCESS_BOUND: tuple[str, ...] = ("_transfer",)
    """Attributes that a copy, a pickle and a forked child start without."""
    _internals = frozenset(
        {"dataset", "order_sampler", "_repeat", "_shuffle", "_on_error", "_devices", "_transfer", "_pid", "_state"}
        | {"_seed", "_previous_epoch_detail", "_skipped", "_sampler_settings", "_last_indices"}
    )
    """Checkpoints leave these to `serialize`, and capture `batch_size` and a subclass's attributes themselves."""

    # Defaults, since users' subclasses replace `__init__` and `reset`.
    _on_error = "raise"
    _devices: tuple[chainer.backend.Device, ...] = ()
    _transfer: Transfer | None = None
    _pid = 0
    _seed = 0
    _previous_epoch_detail = -1.0
    _skipped = (0, 0)
    """An epoch, and how many of its samples were left out."""
    _sampler_settings: dict[str, Any] | None = None
    _last_indices: Any = ()
    _state: IteratorState

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int,
        repeat: bool,
        shuffle: bool | None,
        order_sampler: OrderSampler | None,
        device: Any,
        on_error: str,
    ) -> None:
        if shuffle is not None and order_sampler is not None:
            raise ValueError("`shuffle` and `order_sampler` are both set. Leave `shuffle` as None to use the sampler.")
        if on_error not in ("raise", "skip"):
            raise ValueError(f"on_error must be 'raise' or 'skip', not {on_error!r}.")
        if order_sampler is None and (shuffle is None or shuffle):
            order_sampler = ShuffleOrderSampler()
        self.dataset = dataset
        self.batch_size = batch_size
        self.order_sampler = order_sampler
        self._sampler_settings = samplers.numbers_of(order_sampler)
        self._repeat = repeat
        self._shuffle = shuffle
        self._on_error = on_error
        self._devices = () if device is None else resolve_devices(device)
        self.reset()

    def __next__(self) -> list[Any]:
        heartbeat.pulse()
        self._leave_parents_resources()
        batch = self._take()
        while not batch and len(self._last_indices):
            # Every sample was skipped. The next batch stands in, and triggers must still see an epoch's end.
            previous = self._previous_epoch_detail
            ended = self.is_new_epoch
            batch = self._take()
            self._previous_epoch_detail = previous
            self._state = self._state._replace(is_new_epoch=ended or self.is_new_epoch)
        if isinstance(batch, DeviceBatch):
            self._send(batch)
        self._last_indices = batch.indices
        return batch

    next = __next__

    @property
    def current_position(self) -> int:
        return self._state.current_position

    @property
    def epoch(self) -> int:
        return self._state.epoch

    @property
    def is_new_epoch(self) -> bool:
        return self._state.is_new_epoch

    @property
    def epoch_detail(self) -> float:
        return self.epoch + self.current_position / self._epoch_size

    @property
    def previous_epoch_detail(self) -> float | None:
        return None if self._previous_epoch_detail < 0 else self._previous_epoch_detail

    @property
    def repeat(self) -> bool:
        return self._repeat

    @repeat.setter
    def repeat(self, value: bool) -> None:
        self._repeat = value

    @property
    def _epoch_size(self) -> int:
        return order.epoch_size(self._state, self.dataset)

    def reset(self) -> None:
        sampler = self.order_sampler
        first = None if sampler is None else numpy.array(sampler(numpy.arange(len(self.dataset)), 0))
        self._state = IteratorState(0, 0, False, first)
        self._previous_epoch_detail = -1.0
        self._skipped = (0, 0)

    def serialize(self, serializer: chainer.AbstractSerializer) -> None:
        """Save or load Chainer's entries and a few more. Saving changes nothing, and Chainer's snapshots load."""
        saving = isinstance(serializer, chainer.Serializer)
        self._state = IteratorState(
            serializer("current_position", self.current_position),
            serializer("epoch", self.epoch),
            serializer("is_new_epoch", self.is_new_epoch),
            self._serialize_order(serializer, saving),
        )
        try:
            previous = serializer("previous_epoch_detail", self._previous_epoch_detail)
        except KeyError:  # Chainer 1 didn't save it.
            previous = None
            if self.epoch_detail:
                previous = max(0.0, self.epoch_detail - self.batch_size / self._epoch_size)
        self._previous_epoch_detail = -1.0 if previous is None else previous
        if self._on_error == "skip":
            epoch, count = samplers.optional(serializer, "skipped", numpy.array(self._skipped, numpy.int64)).tolist()
            self._skipped = epoch, count
        samplers.serialize(self.order_sampler, serializer, self._sampler_settings)

    def finalize(self) -> None:
        self._leave_parents_resources()
        if self._transfer:
            self._transfer.drop()

    def __del__(self) -> None:
        with contextlib.suppress(Exception):  # At exit, the modules that it needs may be gone.
            self.finalize()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._PROCESS_BOUND}

    def _load(self, span: Span, known: int) -> Loaded:
        """Read a batch, of which `_upcoming` could foresee the first `known` samples."""
        raise NotImplementedError

    def _load_ahead(self, span: Span) -> Loaded | None:
        """Return the very objects that `_load` will return for the next batch, if they can be had now."""
        raise NotImplementedError

    def _upcoming(self, count: int) -> list[Span]:
        return order.upcoming(self._state, self.batch_size, self.repeat, self._epoch_size, self._seed, count)

    def _take(self) -> Batch:
        state = self._state
        size = self._epoch_size
        self._previous_epoch_detail = float(state.epoch)
        if size:
            self._previous_epoch_detail += state.current_position / size
        self._state, indices = order.advance(state, self.batch_size, self.repeat, self.order_sampler, size)
        if indices is None:
            raise StopIteration
        self._last_indices = indices
        span = Span(self._seed, state.epoch * size + state.current_position, indices)
        # A shuffled epoch's last batch runs on into an order that nobody could know before.
        foreseen = len(indices) if state.order is None else size - state.current_position
        samples, failures = self._load(span, foreseen)
        for ordinal in sorted(failures):
            self._skip_or_raise(failures[ordinal], int(indices[ordinal - span.start]), ordinal // size)
        if failures:
            indices = numpy.delete(indices, [ordinal - span.start for ordinal in failures])
        batch = DeviceBatch(samples) if self._devices else Batch(samples)
        batch.indices = indices
        return batch

    def _skip_or_raise(self, error: BaseException, index: int, epoch: int) -> None:
        note = f"Raised while loading dataset[{index}]."
        if self._on_error != "skip" or not is_samples_fault(error):
            raise blame(error, note)
        count = 1 + (self._skipped[1] if self._skipped[0] == epoch else 0)
        limit = min(math.ceil(MOST_SKIPPED * self._epoch_size), self._epoch_size - 1)
        if count > limit:
            share = f"{limit} of an epoch's {self._epoch_size} samples ({MOST_SKIPPED:.0%})"
            raise blame(error, f"{note} on_error='skip' leaves out at most {share}, and more fail: repair the dataset.")
        self._skipped = epoch, count
        message = f"Left out dataset[{index}], which raised {type(error).__name__}: {error}"
        events.skipped(message, [index], kind="bad-sample")

    def _send(self, batch: DeviceBatch) -> None:
        batch.devices = self._devices
        if not self._on_gpu:
            return
        if self._transfer is None:
            self._transfer = Transfer(self._devices)
        batch._shares = self._transfer.receive(batch)
        if not batch._shares:
            return
        for span in self._upcoming(1):
            is_whole_batch = len(span.indices) == self.batch_size or not self.repeat
            if is_whole_batch and (loaded := self._load_ahead(span)):
                self._transfer.send_ahead(loaded.samples)

    @property
    def _on_gpu(self) -> bool:
        return bool(self._devices) and isinstance(self._devices[0], chainer.backend.GpuDevice)

    def _serialize_order(self, serializer: chainer.AbstractSerializer, saving: bool) -> Any:
        if self._state.order is None:
            return None
        indices = self._state.order if saving else numpy.array(self._state.order)  # Earlier batches share the old one.
        try:
            result = serializer(self._ORDER_KEYS[0], indices)
        except KeyError:
            result = serializer(self._ORDER_KEYS[1], indices)
        return indices if saving or result is None else result

    def _leave_parents_resources(self) -> None:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            for name in self._PROCESS_BOUND:
                self.__dict__.pop(name, None)
