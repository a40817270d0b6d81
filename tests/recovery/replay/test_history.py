"""The records stay small, and say so when a file can't be kept."""

import os
import shutil
import threading

from chainer_guard.core.rundir import journal
from chainer_guard.recovery.replay import history, irreversible, kept, ledger, stdin, undoing, workers
from chainer_guard.recovery.replay.locations import status_of

import pytest


def open_history(folder):
    rows = ledger.Ledger(folder / "ledger", "the run")
    return history.FileHistory(rows, kept.KeptFiles(folder / "kept", folder / "rescued"))


def write(files, path, data):
    files.before_change(str(path), history.How.EMPTY, status_of(str(path)))
    path.write_bytes(data)
    files.seal(str(path), status_of(str(path)))


def test_a_long_run_keeps_only_what_its_moments_need(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_ROWS_BEFORE_COMPACTING", 50)
    model = tmp_path / "model"
    model.write_bytes(b"yesterday")
    files = open_history(tmp_path)
    for step in range(300):
        write(files, model, b"%d" % step)
        files.forget(files.new_moment() - 2)
    assert len(os.listdir(tmp_path / "kept")) == 2
    assert len(ledger.read_rows(tmp_path / "ledger")) < 60
    for moment, contents in [(299, b"298"), (0, b"yesterday")]:
        undoing.Undoing(open_history(tmp_path), moment).run()
        assert model.read_bytes() == contents


def test_a_large_file_is_kept_without_a_copy(tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "_LARGE_BYTES", 4)
    model = tmp_path / "model"
    model.write_bytes(b"yesterday")
    model.chmod(0o640)
    inode = model.stat().st_ino
    files = open_history(tmp_path)
    write(files, model, b"today")
    assert (tmp_path / "kept/1").stat().st_ino == inode and model.stat().st_mode & 0o777 == 0o640
    undoing.Undoing(files, 0).run()
    assert model.read_bytes() == b"yesterday"


def test_a_workers_hard_link_is_on_record_before_it_is_made(tmp_path):
    model = tmp_path / "model"
    model.write_bytes(b"yesterday")
    rows, files = ledger.Ledger(tmp_path / "other ledger", "the run"), open_history(tmp_path)
    script = workers.Workers(tmp_path / "workers", rows, files, None, None, None, irreversible.IrreversibleActs(rows))
    script.before_starting()
    # The worker is killed before it can report the change.
    workers.WorkerReporter(script, files, 0)._describe(str(model), history.How.UNLINK, model.stat())
    script.log.position = 0  # A real worker has its own.
    script.take_reports()
    assert model.stat().st_nlink == 2 and open_history(tmp_path).linked == {str(model)}


def test_input_that_a_thread_reads_is_named_at_a_return(tmp_path):
    (tmp_path / "copy").write_bytes(b"1\n2\n")
    rows = ledger.Ledger(tmp_path / "ledger", "the run")
    rows.earlier = [["stdin read", "the command"]]
    source = stdin.StandardInput(rows, tmp_path / "copy")
    source.note_command("the command")
    has_read, may_end = threading.Event(), threading.Event()
    reader = threading.Thread(target=lambda: (source._read(2), has_read.set(), may_end.wait()), daemon=True)
    reader.start()
    has_read.wait()
    with journal.opened(tmp_path):
        source.move_to(source.consumed())
        may_end.set()
        reader.join()
        source.move_to(0)
    assert [event["reason"] for event in journal.read(tmp_path)] == ["stdin"] and source.consumed() == 0


@pytest.mark.parametrize("is_full_at_first", [True, False])
def test_a_full_disk_is_named_and_the_file_is_left_as_it_is(tmp_path, monkeypatch, is_full_at_first):
    monkeypatch.setattr(kept, "_LARGE_BYTES", 4)
    model = tmp_path / "model"
    model.write_bytes(b"yesterday")
    files, full = open_history(tmp_path), shutil.disk_usage(tmp_path)._replace(free=0)
    with journal.opened(tmp_path):
        if not is_full_at_first:
            write(files, model, b"today")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
        write(files, model, b"today")
        files.kept.make_room()
    assert ["nearly full" in event["message"] for event in journal.read(tmp_path)] == [True]
    attempt = undoing.Undoing(files, 0)
    attempt.run()
    assert list(attempt.failures) == [str(model)] and model.read_bytes() == b"today"
    assert not os.listdir(tmp_path / "kept")
