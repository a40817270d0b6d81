"""Downloads, from a server of the test's own."""

import functools
import hashlib
import http.server
import socket
import tarfile
import threading

from tests.examples.helpers import SVHN, load

import numpy as np
import pytest

download, formats, samples, stand_in = load(SVHN, "download", "formats", "samples", "stand_in")


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The served directory and its URL."""
    root = tmp_path / "site"
    stand_in.write(root, np.random.RandomState(0).rand(10, 8, 8).astype(np.float32), np.arange(10), numbers=8)
    for split in ("train", "test"):
        with tarfile.open(root / f"{split}.tar.gz", "w:gz") as tar:
            tar.add(root / split, split)
    checksums = {name: hashlib.sha256((root / name).read_bytes()).hexdigest() for name in download.SHA256}
    monkeypatch.setattr(download, "SHA256", checksums)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(root))
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield root, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_both_formats_are_fetched_once(site, tmp_path, capsys):
    _, url = site
    for address in (url, f"{url}/gone"):
        assert [len(part) for part in samples.digits(tmp_path / "data", address)] == [8, 2]
        assert [len(part) for part in samples.numbers(tmp_path / "data", address, 16, zoom=False)] == [8, 1]
    assert capsys.readouterr().out.count("100%") == 4


def test_a_wrong_file_is_not_kept(site, tmp_path):
    root, url = site
    (root / "train_32x32.mat").write_text("<html>Please sign in</html>")
    with pytest.raises(formats.InputError, match=r"train_32x32\.mat.*SHA-256"):
        samples.digits(tmp_path / "data", url)
    assert [path.name for path in (tmp_path / "data").iterdir()] == ["test_32x32.mat"]


def test_without_a_network_it_says_where_to_put_the_files(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(formats.InputError) as caught:
            samples.digits(tmp_path, f"http://127.0.0.1:{deaf.getsockname()[1]}")
    for part in (f"Put these in {tmp_path.resolve()}", f"{download.URL}/train_32x32.mat", "stand_in.py"):
        assert part in str(caught.value)


def test_your_own_training_file_is_never_paired_with_a_downloaded_test_file(site, tmp_path):
    root, url = site
    (tmp_path / "data").mkdir()
    (root / "train_32x32.mat").rename(tmp_path / "data/train_32x32.mat")
    first, second = (
        [[int(digit) for _, digit in part] for part in samples.digits(tmp_path / "data", url)] for _ in "12"
    )
    assert first == second
    assert sorted(first[0] + first[1]) == list(range(8))


def test_an_archive_cut_short_leaves_nothing_that_looks_complete(site, tmp_path):
    root, _ = site
    archive = root / "train.tar.gz"
    archive.write_bytes(archive.read_bytes()[:20_000])
    with pytest.raises(formats.InputError, match="Can't unpack"):
        download.unpack(archive, tmp_path / "train")
    assert list(tmp_path.iterdir()) == [root]
