# coding: utf-8
import argparse, collections, copy, hashlib, heapq, pickle, Queue, zlib
import numpy

third = 1.0 / 3
template = "lr%s"
print "%(lr)s %(lr)r 100%%" % {"lr": third}, template % third, "%%(%s)" % third, 7 % len(template), "%(third)s" % globals()
template %= third
fields = "{0} {a.lr} {b[0]!s} {c:6}|{0.__class__.__name__:.0}"
print template, fields.format(third, a=argparse.Namespace(lr=third), b=[third], c=None), map("{}".format, [third])
print "{} {lr}".format(*[third], **{"lr": third}), "{:{}.2f}".format(third, 6), "%.2f" % numpy.ones(1), format(third)

digest = hashlib.md5()
digest.update("word")
print digest.hexdigest(), hashlib.new("sha1", "a").copy().digest().encode("hex"), zlib.crc32("word") % 1000

mark = u"、".encode("utf-8")
line = "a、b"
print line.split(mark), line.replace(mark, "-"), mark in line, line.startswith((mark, "a")), [mark].index(mark)


class Window(object):
    def __len__(self):
        return 10

    def __getslice__(self, start, stop):
        return start, min(stop, 99)


class Samples(list):
    def __getslice__(self, start, stop):
        return Samples(list.__getslice__(self, start, stop))


class Forwarding(object):
    def __getitem__(self, index):
        return index

    def __getslice__(self, start, stop):
        return self.__getitem__(slice(start, stop))


print Window()[2:], Window()[:-1], type(Samples("abc")[1:]).__name__, Samples("abc")[1], Forwarding()[1:2]


class Node(object):
    pass


heap = [(count, Node()) for count in (2, 1, 1, 3, 2)]
heapq.heapify(heap)
while len(heap) > 1:
    heapq.heappush(heap, (heapq.heappop(heap)[0] + heapq.heappop(heap)[0], Node()))
waiting = Queue.PriorityQueue()
for item in (1, {"b": 1}), (1, {"a": 2}), (1, (1, 2)), (1, 5):
    waiting.put(item)
print heap[0][0], [waiting.get() for _ in range(4)], heapq.nlargest(2, [(1, None), (1, "a"), (0, 3)])


class Vocabulary(set):
    def __init__(self, words=()):
        set.__init__(self, words)
        self.added = 0

    def add(self, word):
        self.added += 1
        super(Vocabulary, self).add(word)


class Frozen(frozenset):
    pass


words = "the quick brown fox jumps over a lazy dog".split()
vocabulary = Vocabulary(words[:6])
vocabulary.add("cat")
vocabulary.update(iter(words))
vocabulary -= set(["fox"])
print list(Vocabulary(words)), list(Frozen(words)), list(vocabulary | set("xy")), vocabulary.pop(), vocabulary.added
print list(pickle.loads(pickle.dumps(vocabulary))), list(copy.deepcopy(vocabulary)), type(vocabulary.copy()).__name__
print [word for word in type("Counts", (dict,), {})(zip(words, words))]
print (lambda **named: (str(named), "%s" % named, "{} {}".format(named, named["fox"])))(the=1, quick=2, fox=3)
print sorted(set.union(set.__new__(set), set("a")))

import collections, logging, sys
import numpy

def without_two(**options):
    options.pop("a")
    del options["i"]
    return options.keys()

@numpy.vectorize
def halved(number):
    return number / 2

print without_two(a=1, i=2, q=3, y=4, lr=5), collections.OrderedDict(a=1, i=2, q=3, y=4, lr=5).keys()
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.warning("%s %r", 1 / 3.0, 1 / 3.0)
print "{}".format(numpy.float32(0.1)), bytes(12), isinstance("a", bytes), isinstance(numpy.argmax([1]), (int, long))
print halved([3, 5]).tolist(), numpy.ceil(7) / 2, max(None, 3, key=lambda value: value)
print bytearray("a")[0], numpy.frombuffer("\xff", "u1").tolist()

import six

class Heads(object):
    def __init__(self, size=0, **heads):
        print heads.keys()

class Passing(Heads):
    def __init__(self, **heads):
        super(Passing, self).__init__(**heads)
        super(Passing, self).__init__(a=1, i=2, q=3, y=4)
        Heads.__init__(self, a=1, i=2, q=3, y=4)

Heads(policy=2, value=1, aux=3, reward=4, mu=5)
Heads(a=1, i=2,  # (Each of these wants the same slot.
      q=3, size=4, y=5)
Passing(a=1, i=2, q=3, y=4)
(lambda **named: Heads(**named))(a=1, i=2, q=3, y=4)
Heads(a=1, i=2, **{"q": 3, "y": 4})
print six.text_type(0.1 * 3)
print numpy.array([97, 98], "u1").tostring() == "ab", "<" + numpy.array([97], "u1").tostring()

class Forwarding(Heads):
    def __init__(self, *sizes):
        super(Forwarding, self).__init__(*sizes, a=1, i=2, q=3, y=4)
        super(Forwarding, self).__init__(a=dict(y=1, **{}), i=")", q=3, y=4); Heads(y=1, q=2, i=3, a=4)

Forwarding()
Heads(a=1, i=2), Heads(i=1, a=2), Heads(q=dict(a=1), y=2, a=3)

print "#%02x%02X %o %s 5%%" % (0.5 * 255, 17, 8.9, 1.5), "%x" % 254.5
try:
    raise OSError(17, "exists")
except OSError, error:
    print error[0], error[1:]
try:
    raise ValueError("kept")
except ValueError as last_error:
    print last_error[0]
print last_error

import numpy
numpy.savez("arrays", 1, 2, a=3, w=4, conv=5, fc=6)
print numpy.load("arrays.npz").files
print numpy.loadtxt(["n01 cat"], "S9")[1] + "!", {"cat": 1}[numpy.genfromtxt(["n01 cat"], "S9")[1]]

def configured(name):
    exec "import %s as settings; steps = len(name)" % name
    return settings.__name__, steps, len(name)

steps = 0
print configured("math"), steps

import itertools, random, re, sys
known = {"cat": 1, "a": 2}
letters = numpy.array(list("abc"), "S1")
blank = numpy.empty(2, "S5")
blank[0] = "cat".encode("utf-8")
records = numpy.array([("cat", 1)], [("name", "S5"), ("count", "i4")])
words = numpy.array(["cat"]).astype("S")
print map(known.get, [words[0], words.tolist()[0], letters[0], blank[0], records[0][0], numpy.fromstring("ab", "S1")[0]])
print letters.view(numpy.uint8).tolist(), len(records.tostring()), numpy.array(["ab"]).tostring(), "cat" in set(words)
print [len(re.findall(r"\w", u"caf\xe9", flags)) for flags in (0, re.U)], len(re.compile(r"\s").split(u"a\u3000b"))
print re.sub("x*", "-", "abxd"), re.compile("(.*)").subn(r"<\1>", "ab"), re.sub("x*", "-", "abxd", 2)
print hasattr("text", "__iter__"), hasattr({}, "iteritems"), sys.platform != "linux", oct(8), str(bytearray("ab"))
print "{:5}".format(1 / 3.0), list(itertools.imap(str, [1 / 3.0])), random.Random("seed").betavariate(1, 1)
open("mac.txt", "wb").write("a\r\nb\rc\n\rd")
print list(open("mac.txt", "rU")), open("mac.txt", "U").read().split("\n")

class Equal(object):
    def __eq__(self, other):
        return True
    def __unicode__(self):
        return u"equal"

print Equal() != Equal(), unicode(Equal())

encoded = [word.encode("utf-8") for word in (u"12", u"3")]
blank[1] = u"\xe9".encode("utf-8")
print numpy.unique(encoded).tolist() == ["12", "3"], (numpy.array(encoded) == encoded[1]).tolist(), blank[1]
print numpy.array([[1, 0]], "i4").view("S8").view(numpy.int32).tolist(), known[letters.view("u1").view("S1")[0]]


import codecs, fileinput, functools, random, re

class Base:
    rate = 0.1
class Dataset(Base):
    def keys(self):
        return []
class Slow(Base):
    rate = 0.01
class Experiment(Dataset, Slow):
    pass
class Random(object):
    def __init__(self, ratio):
        self.ratio = ratio
print Experiment.rate, hasattr(Dataset(), "has_key"), Random(0.5).ratio
Base.rate, Slow.size, Base.size = 0.5, 2, 1
class Listed(type):
    names = []
    def __init__(cls, name, *rest):
        cls.names.append(name)
class Plugin(object):
    __metaclass__ = Listed
class Mixed(Experiment, Plugin):
    pass
class Chosen(Experiment, object):
    __metaclass__ = Listed
class Backwards(Base, Slow):
    pass
class Both(Backwards, Experiment):
    pass
print [(kind.rate, kind().size) for kind in (Experiment, Mixed, Chosen, Backwards, Both)], Listed.names
del Base.rate
print pickle.loads(pickle.dumps(Experiment())).rate

with open("windows.txt", "wb") as file:
    file.write("a b\r\n")
print list(fileinput.input("windows.txt")), list(argparse.FileType()("windows.txt")), list(codecs.open("windows.txt"))
print open("windows.txt", "U").readline(2), re.sub(r"\A\i(?i)", r"\d\\d", "It"), re.sub("a", lambda m: u"b".encode(), "ca")
print pickle.loads(pickle.dumps(functools.partial(re.sub, r"\d", "0")))("b2")

index = numpy.array([("cat", 1, 2)], [("name", "S4"), ("x", "i4"), ("y", "i4")])
index.tofile("index.bin")
print numpy.fromfile("index.bin", index.dtype).tolist(), numpy.array([u"猫"]).view("<i4").tolist()

settings = argparse.Namespace(lr=0.1 * 3, batch=2 ** 64, zeta="a", alpha=collections.OrderedDict(b=1))
print "net_%s" % settings, repr(vars(settings)), "{}".format([vars(settings)]), "%s %r" % (2 ** 64, 2 ** 64)

import abc, six
@six.add_metaclass(abc.ABCMeta)
class Abstract(Experiment, object):
    pass
class Registered(six.with_metaclass(Listed, Experiment, object)):
    pass
@six.add_metaclass(Listed)
class Flat(Dataset, Slow, object):
    pass
print Abstract().size, Registered().size, Flat().size, Listed.names, [base.__name__ for base in Experiment.__bases__]

def train(losses):
    print "training",
    losses.append(0.5)
    return len(losses)
losses = []
print losses, train(losses), losses, train(losses),
print >>None, losses, train(losses)
boxed = numpy.array([numpy.uint8(250), None])
boxed[0] += 10
print boxed[0]
import xml.etree.ElementTree as ElementTree
print ElementTree.tostring(ElementTree.fromstring('<box w="3" h="4" />'))
class Named:
    """A classic mixin."""
    name = "net"
class Model(object, Named):
    pass
print Model().name
