"""Fetches SVHN's files, which are for non-commercial use only."""

import hashlib
import http.client
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path, PurePosixPath

from rich import progress

from formats import InputError

URL = "http://ufldl.stanford.edu/housenumbers"
# As Hugging Face's `datasets` records them.
SHA256 = {
    "train_32x32.mat": "435e94d69a87fde4fd4d7f3dd208dfc32cb6ae8af2240d066de1df7508d083b8",
    "test_32x32.mat": "cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    "train.tar.gz": "4b17bb33b6cd8f963493168f80143da956f28ec406cc12f8e5745a9f91a51898",
    "test.tar.gz": "57ac9ceb530e4aa85b55d991be8fc49c695b3d71c6f6a88afea86549efde7fb5",
}


def fetch(names, directory, url):
    """Download those that are missing. A file gets its name only once its checksum is right."""
    missing = [name for name in names if not (directory / name).exists()]
    for name in missing:
        partial = directory / f"{name}.part"
        try:
            directory.mkdir(parents=True, exist_ok=True)
            found = _download(f"{url.rstrip('/')}/{name}", partial)
            if found != SHA256[name]:
                raise ValueError(f"its SHA-256 is {found}, not {SHA256[name]}, so it is cut short or another file")
            partial.replace(directory / name)
        except (OSError, ValueError, http.client.HTTPException) as error:
            if partial.exists():
                partial.unlink()
            wanted = "".join(f"  {URL}/{other}\n" for other in missing if not (directory / other).exists())
            raise InputError(
                f"Can't download {name} from {url}: {error}\nPut these in {directory.resolve()}:\n{wanted}"
                "To try the example without SVHN, run `stand_in.py handwritten`, and give `--data handwritten`."
            ) from error


def _download(url, path):
    digest = hashlib.sha256()
    columns = (*progress.Progress.get_default_columns(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    with urllib.request.urlopen(url, timeout=30) as reply, path.open("wb") as file, progress.Progress(*columns) as bar:
        task = bar.add_task(path.stem, total=int(reply.headers.get("Content-Length", 0)) or None)
        while chunk := reply.read(1 << 18):
            file.write(chunk)
            digest.update(chunk)
            bar.advance(task, len(chunk))
    return digest.hexdigest()


def unpack(archive, directory):
    """Put the archive's files in `directory`. digitStruct.mat comes last, so an interrupted unpacking is redone."""
    print(f"Unpacking {archive}")
    with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
        try:
            with tarfile.open(archive) as tar:
                for member in filter(tarfile.TarInfo.isfile, tar):
                    # SVHN's archives are flat, and bare names can't point outside the directory.
                    with Path(scratch, PurePosixPath(member.name).name).open("wb") as file:
                        shutil.copyfileobj(tar.extractfile(member), file)
        except (OSError, EOFError, tarfile.TarError) as error:
            raise InputError(f"Can't unpack {archive}: {error}. If it is cut short, fetch it again.") from error
        directory.mkdir(exist_ok=True)
        for path in sorted(Path(scratch).iterdir(), key=lambda path: path.name == "digitStruct.mat"):
            path.replace(directory / path.name)
