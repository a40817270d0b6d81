"""Gives an old file NumPy 1's arithmetic, and the indices and calls that older libraries accepted.

An array's operators can't be patched, so `rewriting` puts a helper around the operands in the file itself:

    image[top:] / numpy.sqrt(2)    becomes    truediv(*operands(indexable(image)[top:], numpy.sqrt(2)))

`promotion.operands` keeps a float32 image float32, and `lenient.indexable` takes a float for `top`. `updates` takes
`a[i] += x` apart, `widening` helps a file that may be either old or new, and `obstacles` finds the idioms for `check`.
"""
