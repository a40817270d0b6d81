"""Makes a print statement write each item before it evaluates the next, as Python 2 did.

    print "before", losses, train()      becomes    __print__("before", losses, newline=False)
                                                    __print__(train())

Otherwise `losses` would be shown as `train` has left it, and what `train` prints would come first.
"""

from __future__ import annotations

import ast
import copy


def split(statement: ast.Expr) -> list[ast.stmt]:
    """Return the statements that replace this one. Each later item that calls something begins a new one."""
    call = statement.value
    if not isinstance(call, ast.Call) or getattr(call.func, "id", "") not in ("__print__", "__print_to__"):
        return [statement]
    start = int(getattr(call.func, "id", "") == "__print_to__")
    file = call.args[:start]
    if any(map(_calls, file)):  # `print >>open(name, "a"), a, f()` must open its file once.
        return [statement]

    groups: list[list[ast.expr]] = [[]]
    for item in call.args[start:]:
        if groups[-1] and _calls(item):
            groups.append([])
        groups[-1].append(item)
    earlier: list[ast.stmt] = []
    for group in groups[:-1]:
        same_line = ast.keyword("newline", ast.Constant(False))
        part = ast.Call(copy.copy(call.func), [*copy.deepcopy(file), *group], [same_line])
        earlier.append(ast.copy_location(ast.Expr(ast.copy_location(part, call)), statement))
    call.args = [*file, *groups[-1]]
    return [*earlier, statement]


def _calls(node: ast.expr) -> bool:
    return any(isinstance(each, (ast.Call, ast.Yield)) for each in ast.walk(node))
