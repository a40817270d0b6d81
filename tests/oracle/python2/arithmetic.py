"""Division, rounding, ordering and the printing of floats."""
import math
import operator

import numpy as np

print 7 / 2, -7 / 2, 7 / 2.0, True / 2, operator.div(7, 2), float(7) / 2
whole = np.arange(5)
print (whole / 2).tolist(), (7 / (whole + 1)).tolist(), (whole / [1, 2, 2, 2, 3]).tolist(), np.divide(whole, 2).tolist()
print (whole.astype("f") / 2).tolist(), int(np.int32(7) / np.int64(2)), int(whole.sum() / 4), float(whole.mean() / 4)
same = whole
whole /= 2
print same.tolist()


class Box:
    size = 9


picks = iter([0, 1])
table = [9, 9]
table[next(picks)] /= 2
Box.size /= 2
whole[1:] /= 2
print table, Box.size, whole.tolist(), next(picks)


def noted(value):
    print "evaluates", value
    return value


class Holder(object):
    __count = 9
    __count /= 2

    @property
    def box(self):
        return noted(0) or Box

    def halve(self):
        self.__count /= 2
        self.box.size /= noted(2)
        try:
            {}["missing"] /= noted("nothing")
        except KeyError:
            return self.__count, Box.size, sorted(locals())


rows = [[9, 9], [np.uint8(200), "%d"]]
rows[noted(0)][noted(1)] /= noted(2)
rows[noted(1)][1] %= noted(3)
rows[noted(1)][noted(0)] += noted(100)
grid = np.full((2, 3), 9)
grid[noted(1):, ::noted(2)] /= noted(4)
grid[..., noted(1)] -= noted(1)
print Holder().halve()
print rows, grid.tolist(), [name for name in dir() if "part" in name]

print round(0.5), round(2.5), round(-1.5), round(2.675, 2), round(0.125, 2), round(1250, -2), round(np.float32(2.5))
print math.floor(7.5) / 2, math.ceil(2.1), 5 / round(2)
print None < 0, None >= 0, "0" >= 0, max(None, 3), min([2, None]), sorted([2, None, 1]), (None, 1) < (0, 0), cmp(1, 2)
print 0.1 + 0.2, str(1 / 3.0), "%s %r" % (0.1 * 3, 0.1 * 3), "lr{}".format(0.1 ** 3), 1e15, 1e-5, 100.0, [0.1 * 3]
print isinstance(3, (int, long)), long("12") / 5
