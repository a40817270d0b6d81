"""Runs a Python 2 file on Python 3, with the results that it had.

`syntax` translates the text, and keeps each line where it was. `meaning`, `containers_pass` and `text_arrays` then put
a helper wherever Python 3 reads the same words otherwise:

    print counts.keys()[0] / 2    becomes    print_to(None, division(adapt(counts, "keys").keys()[0], 2)())

The helpers are in `operators`, `builtin`, `attributes`, `files`, `formatting`, `draws`, `heaps`, `ordering`,
`patterns`, `classic_classes` and `running`, and `differences` warns of what they can't match. `libraries` teaches other
packages about their classes. `signs` and `uses` find the proof that a file is Python 2. Where there is none either way,
`open_python` watches the lines that need it.
"""
