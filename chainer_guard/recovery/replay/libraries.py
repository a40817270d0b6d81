"""Brings in the libraries that open files in C, or write them in the background."""

from __future__ import annotations

import os
import sys
import time
import weakref
from types import ModuleType
from typing import Any

from ...core.patches import Change, Patch, Stock, wrap
from ...core.rundir import events
from . import interception
from .interception import intercept, lock
from .locations import absolute
from .script_files import ScriptFiles

_EMPTYING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_FLAGS_OF_HDF5_MODE = {
    "w": os.O_RDWR | os.O_CREAT | os.O_TRUNC,
    "w-": os.O_RDWR | os.O_CREAT | os.O_EXCL,
    "x": os.O_RDWR | os.O_CREAT | os.O_EXCL,
    "r+": os.O_RDWR,
    "a": os.O_RDWR | os.O_CREAT,
}


class _Libraries:
    """Each public method handles one library's function, which it is given first."""

    def __init__(self, files: ScriptFiles) -> None:
        self._files = files
        self._opened_in_set_up: set[str] = set()
        """The index files of the `dbm.dumb` databases that were last opened outside a training."""

    def write_image(self, stock: Stock, /, filename: Any, *rest: Any, **options: Any) -> Any:
        files = self._files
        path = files.tracked(filename)
        with lock:
            try:
                opening = None if path is None else files.before_opening(path, _EMPTYING)
            except OSError:
                return False  # As OpenCV does when the folder is missing.
        if opening is None:
            return stock(filename, *rest, **options)
        try:
            return stock(opening.location if opening.is_elsewhere else filename, *rest, **options)
        finally:
            with lock:
                files.seal(opening)

    def read_image(self, stock: Stock, /, filename: Any, *rest: Any, **options: Any) -> Any:
        try:
            location = self._files.location(filename)
        except FileNotFoundError:
            return None  # As OpenCV does.
        return stock(location or filename, *rest, **options)

    def open_hdf5(self, stock: Stock, /, name: Any, mode: str, *rest: Any, **options: Any) -> Any:
        files = self._files
        if name.startswith(b"<"):  # It stands for a file object.
            return stock(name, mode, *rest, **options)
        if mode not in _FLAGS_OF_HDF5_MODE:
            try:
                return stock(os.fsencode(files.location(name) or name), mode, *rest, **options)
            except FileNotFoundError:
                files.note_miss(name)
                raise
        path = files.tracked(name)
        with lock:
            opening = None if path is None else files.before_opening(path, _FLAGS_OF_HDF5_MODE[mode])
        if opening is None:
            return stock(name, mode, *rest, **options)
        descriptor = None
        try:
            file = stock(os.fsencode(opening.location) if opening.is_elsewhere else name, mode, *rest, **options)
            if file.get_access_plist().get_driver() == stock.__globals__["h5fd"].SEC2:
                descriptor = file.get_vfd_handle()
        finally:
            with lock:
                if descriptor is None:
                    files.seal(opening)
                else:
                    files.after_opening(opening, descriptor, None, is_stream=True)
        return file

    def connect_to_sqlite(self, stock: Stock, /, database: Any, *rest: Any, **options: Any) -> Any:
        name = os.fsdecode(database)
        if name.startswith("file:") and options.get("uri"):
            name = name[len("file:") :].partition("?")[0]
        if name != ":memory:":
            self._before_connecting(name)
        return stock(database, *rest, **options)

    def open_lmdb(self, stock: Stock, /, path: Any, *rest: Any, **options: Any) -> Any:
        if not options.get("readonly"):
            self._before_connecting(path)
        return stock(path, *rest, **options)

    def open_by_mode(self, stock: Stock, /, filename: Any, *rest: Any, **options: Any) -> Any:
        """Stand for the `open` of gdbm, ndbm or PyTables, whose second argument is "r" unless it is to write."""
        mode = rest[0] if rest else options.get("mode", "r")
        if mode not in ("r", "rf", "rs", "ru"):
            self._before_connecting(filename)
        return stock(filename, *rest, **options)

    def _before_connecting(self, name: Any) -> None:
        restart = self._files.restart
        path = self._files.tracked(name)
        if path is None:
            return
        if interception.is_in_worker:
            with lock:
                if self._files.reporter is not None:
                    self._files.reporter.before_connecting(os.path.realpath(path))
            return
        restart.before_outside_work()
        with lock:
            restart.note_activity(interception.responsible(interception.direct_caller()))
            restart.databases.before_connecting(os.path.realpath(path), restart.stage)

    def opening_dumb_database(self, stock: Stock) -> Stock:
        """Wrap the constructor of `dbm.dumb`'s databases, which `shelve` uses where Python has no other kind."""

        def initialize(database: Any, *arguments: Any, **options: Any) -> None:
            stock(database, *arguments, **options)
            if self._files.restart.is_training:
                self._opened_in_set_up.discard(database._dirfile)
            else:
                self._opened_in_set_up.add(database._dirfile)

        return initialize

    def storing_in_dumb_database(self, stock: Stock) -> Stock:
        """Wrap its `__setitem__`. One that stays open has its index in memory, where a fault leaves an outdated one."""

        def store(database: Any, key: Any, value: Any) -> None:
            restart = self._files.restart
            if interception.is_active and restart.is_training and database._dirfile in self._opened_in_set_up:
                with lock:
                    for file in filter(None, map(absolute, (database._dirfile, database._datfile))):
                        restart.unseen_files.note(file)
            stock(database, key, value)

        return store

    def opening_study(self, stock: Stock) -> Stock:
        """Wrap the constructor of Optuna's database storage. See `starting.install` for what follows from it."""

        def initialize(*arguments: Any, **options: Any) -> None:
            with lock:
                self._files.restart.ledger.add("study")
            stock(*arguments, **options)

        return initialize

    def exporting_scalars(self, stock: Stock) -> Stock:
        """Wrap tensorboardX's `export_scalars_to_json`, which writes what this process alone has seen."""

        def export(writer: Any, *arguments: Any, **options: Any) -> Any:
            if self._files.restart.has_missed_or_redone_steps and getattr(writer, "scalar_dict", None):
                message = (
                    "WARNING: the file of `export_scalars_to_json` may lack or repeat steps from before the fault, "
                    "since tensorboardX keeps those in memory. Read them from the event files instead."
                )
                events.inexact("files", message, once=message)
            return stock(writer, *arguments, **options)

        return export

    def writing_event(self, stock: Stock) -> Stock:
        """Wrap tensorboardX's `write_event`, with which each writer first puts the format's version in its file."""
        continued = self._files.continued_event_files

        def write_event(writer: Any, event: Any) -> None:
            if not (continued and event.file_version and absolute(writer._file_name) in continued):
                stock(writer, event)

        return write_event

    def making_event_writer(self, stock: Stock) -> Stock:
        """Wrap the constructor of TensorBoard's writer, whose queue has to be empty at each moment."""

        def initialize(writer: Any, *arguments: Any, **options: Any) -> None:
            stock(writer, *arguments, **options)
            self._files.restart.open_files.queues.append(weakref.WeakMethod(writer.flush))

        return initialize


def _writing_at_once(stock: Stock) -> Stock:
    """Wrap tensorboardX's `add_event`. Nothing can wait for its queue, so the event goes straight to the buffer."""

    def add_event(writer: Any, event: Any) -> None:
        if interception.is_active and not getattr(writer, "_closed", False):
            writer._ev_writer.write_event(event)
            if time.monotonic() > vars(writer).get("_flush_due", 0):
                writer._flush_due = time.monotonic() + getattr(writer, "_flush_secs", 0)
                writer.flush()
        else:
            stock(writer, event)

    return add_event


def _keep_our_debugging_out(_: ModuleType) -> None:
    """h5py logs what it does for our checkpoints too, which would end in the script's log."""
    import logging

    def is_the_scripts(record: logging.LogRecord) -> bool:
        return not interception.is_guards(interception.responsible(sys._getframe(1)))

    logging.getLogger("h5py._conv").addFilter(is_the_scripts)


def install(files: ScriptFiles) -> None:
    libraries = _Libraries(files)
    parts = [
        intercept("cv2:imwrite", libraries.write_image, in_workers=True),
        intercept("cv2:imread", libraries.read_image, in_workers=True),
        intercept("h5py._hl.files:make_fid", libraries.open_hdf5, in_workers=True),
        Change("h5py", _keep_our_debugging_out),
        intercept("sqlite3.dbapi2:connect", libraries.connect_to_sqlite, in_workers=True),
        intercept("lmdb:open", libraries.open_lmdb, in_workers=True),
        intercept("dbm.gnu:open", libraries.open_by_mode, in_workers=True),
        intercept("dbm.ndbm:open", libraries.open_by_mode, in_workers=True),
        intercept("tables:open_file", libraries.open_by_mode, in_workers=True),
        wrap("dbm.dumb:_Database.__init__", libraries.opening_dumb_database),
        wrap("dbm.dumb:_Database.__setitem__", libraries.storing_in_dumb_database),
        wrap("optuna.storages:RDBStorage.__init__", libraries.opening_study),
        wrap("tensorboard.summary.writer.event_file_writer:EventFileWriter.__init__", libraries.making_event_writer),
        wrap("tensorboardX.writer:SummaryWriter.export_scalars_to_json", libraries.exporting_scalars),
        wrap("tensorboardX.event_file_writer:EventsWriter.write_event", libraries.writing_event),
        wrap("tensorboardX.event_file_writer:EventFileWriter.add_event", _writing_at_once),
    ]
    Patch("files that libraries open", True, parts).install()
