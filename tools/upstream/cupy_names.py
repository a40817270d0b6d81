"""Looks up every CuPy and cuDNN name in Chainer's source in the installed CuPy. Needs CUDA's libraries, but no GPU."""

from __future__ import annotations

import ast
import functools
import sys
from pathlib import Path

import chainer_guard  # noqa: F401

import chainer
from chainer.backends import cuda

ROOTS = {"cupy": cuda.cupy, "xp": cuda.cupy, "cuda": cuda}
if cuda.available:
    ROOTS["cupyx"] = cuda.cupyx
if cuda.cudnn_enabled:
    ROOTS.update(cudnn=cuda.cudnn, libcudnn=cuda.libcudnn, _cudnn=cuda.libcudnn)


def dotted(node):
    if isinstance(node, ast.Attribute):
        return (*dotted(node.value), node.attr)
    return (getattr(node, "id", ""),)


def names():
    """In backends/cuda.py, `cuda` is CuPy's module and not Chainer's."""
    for path in sorted(Path(chainer.__file__).parent.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            name = dotted(node)
            if name[0] == "cuda" and path.samefile(cuda.__file__):
                name = ("cupy", *name)
            if name[1:] and name[0] in ROOTS and (cuda.cudnn_enabled or not {"cudnn", "libcudnn"} & set(name)):
                yield name, f"{path.name}:{node.lineno}"


def exists(name):
    try:
        functools.reduce(getattr, name[1:], ROOTS[name[0]])
    except (AttributeError, ImportError):
        return False
    return True


if __name__ == "__main__":
    if not cuda.available:
        sys.exit(f"Chainer can't load CuPy: {cuda._resolution_error}")
    used = dict(names())
    missing = [name for name in used if not exists(name)]
    for name in missing:
        print(f"missing: {'.'.join(name)} ({used[name]})")
    print(f"CuPy {cuda.cupy.__version__}, cuDNN {cuda._cudnn_version}: {len(missing)} of {len(used)} names missing")
