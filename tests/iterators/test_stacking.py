"""The quick ways to read and stack a batch give exactly what Chainer's own do."""

from chainer_guard.iterators import SerialIterator
from chainer_guard.iterators.batches import convert
from chainer_guard.iterators.stacking import stack

import chainer
import numpy as np
import pytest
from chainer.dataset import concat_examples
from hypothesis import given, settings
from hypothesis import strategies as st

FORMS = {
    "plain": lambda array: array,
    "fortran": np.asfortranarray,
    "reversed": lambda array: array[..., ::-1] if array.ndim else array,
    "double": lambda array: array.astype("d"),
    "swapped": lambda array: array.astype(">f4"),
    "transposed": lambda array: array.T,
    "scalar": lambda array: array.sum(),
    "number": lambda array: int(array.sum()),
    "list": lambda array: array.tolist(),
}


def described(make):
    try:
        arrays = make()
    except (TypeError, ValueError) as error:
        return type(error)
    return [(a.dtype, a.shape, a.flags.c_contiguous, a.flags.f_contiguous, a.tobytes("A")) for a in arrays]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.integers(0, 3), max_size=3),
    st.lists(st.sampled_from(sorted(FORMS)), min_size=1, max_size=2),
    st.integers(1, 4),
)
def test_stacking_gives_chainers_arrays(shape, forms, size):
    arrays = np.random.RandomState(0).rand(size, *shape).astype("f")
    batch = [(FORMS[forms[at % len(forms)]](arrays[at, ...]), np.int32(at)) for at in range(size)]
    assert described(lambda: convert(batch, concat_examples, None)) == described(lambda: concat_examples(batch))


def test_the_usual_batch_takes_the_quick_way():
    assert [array.shape for array in stack([(np.ones((2, 3), "f"), np.int32(1))] * 4)] == [(4, 2, 3), (4,)]


def test_a_tuple_dataset_gives_the_same_samples_and_names_a_missing_one():
    dataset = chainer.datasets.TupleDataset(np.arange(12.0).reshape(6, 2), np.arange(6, dtype="i"))
    ours, stock = (
        make(dataset, 4, shuffle=False).next() for make in (SerialIterator, chainer.iterators.SerialIterator)
    )
    assert repr(list(ours)) == repr(stock)
    with pytest.raises(IndexError) as raised:
        SerialIterator(dataset, 2, order_sampler=lambda *_: np.array([0, 9, 1])).next()
    assert raised.value.__notes__ == ["Raised while loading dataset[9]."]
