"""What Python 3 and setuptools have removed."""

from __future__ import annotations

from ..rows import Release

_OURS = ".substitutes.python"
_NUMBERS = ".substitutes.arguments"
_3_8, _3_9, _3_10, _3_11, _3_12, _3_13, _3_14 = (Release("Python", f"3.{minor}") for minor in range(8, 15))
_ABSTRACT = """AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container Coroutine Generator
    Hashable ItemsView Iterable Iterator KeysView Mapping MappingView MutableMapping MutableSequence MutableSet
    Reversible Sequence Set Sized ValuesView"""
_PUBLISHED_APART = "aifc cgi cgitb chunk imghdr nntplib sndhdr sunau telnetlib uu xdrlib"

ROWS = [
    Release("Python", "3.7").name("os:errno", "errno"),
    *(
        Release("Python", "3.7").call(name, f"{_OURS}:split", "Give a pattern that can't match an empty string.")
        for name in ("re:split", "re:Pattern.split")
    ),
    *(
        Release("Python", "3.7").call(name, f"{_OURS}:replace", "Give a pattern that can't match an empty string.")
        for name in ("re:sub", "re:subn", "re:Pattern.sub", "re:Pattern.subn")
    ),
    Release("Python", "3.11").call("re:compile", f"{_OURS}:compile_pattern", "Put flags such as (?i) first."),
    *_3_8.rebuilt("time", _OURS, clock="time.perf_counter or time.process_time"),
    _3_8.lost("platform:linux_distribution", "Use distro.linux_distribution, after: pip install distro"),
    *_3_9.rebuilt("fractions", _OURS, gcd="math.gcd"),
    *_3_9.renamed("base64", "base64", encodestring="encodebytes", decodestring="decodebytes"),
    _3_9.name("threading:Thread.isAlive", "threading:Thread.is_alive"),
    *_3_9.rebuilt("html.parser:HTMLParser", _OURS, unescape="html.unescape"),
    *_3_9.rebuilt("xml.etree.ElementTree:Element", _OURS, getchildren="list(element)", getiterator="iter"),
    *_3_9.rebuilt("xml.etree.ElementTree:ElementTree", _OURS, getiterator="iter"),
    *_3_9.rebuilt("array:array", _OURS, tostring="tobytes", fromstring="frombytes"),
    _3_9.call("json:loads", f"{_OURS}:without_encoding", "Leave it out.", "encoding"),
    _3_9.call("json:load", f"{_OURS}:without_encoding", "Leave it out.", "encoding"),
    *_3_10.moved("collections", "collections.abc", _ABSTRACT),
    _3_10.call("math:factorial", f"{_NUMBERS}:whole_numbers", "Pass an int."),
    *_3_11.rebuilt("inspect", _OURS, getargspec="inspect.getfullargspec", ArgSpec="inspect.FullArgSpec"),
    _3_11.call("builtins:open", f"{_OURS}:open_universal", 'Leave "U" out of the mode.'),
    _3_11.call("codecs:open", f"{_OURS}:open_universal", 'Leave "U" out of the mode.'),
    _3_11.call("random:Random.sample", f"{_OURS}:sample", "Make a list of a set before sampling from it."),
    _3_11.call("random:Random.shuffle", f"{_OURS}:shuffle", "Leave it out.", "random"),
    _3_11.call("random:Random.seed", f"{_OURS}:seed", "Pass an int."),
    *_3_12.calls("random:Random", "randint randrange", f"{_NUMBERS}:whole_numbers", "Pass ints."),
    _3_12.call("builtins:sum", f"{_OURS}:add_up", "Expect other last digits in a sum of floats."),
    _3_12.module("imp", ".substitutes.imp", "Use importlib."),
    _3_12.module("distutils", ".substitutes.distutils", "Add it with: pip install setuptools"),
    *(
        _3_12.module(f"distutils.{name}", ".substitutes.distutils", "Add it with: pip install setuptools")
        for name in ("dir_util", "file_util", "spawn", "util", "version")
    ),
    *_3_12.renamed("configparser", "configparser", SafeConfigParser="ConfigParser"),
    _3_12.name("configparser:RawConfigParser.readfp", "configparser:RawConfigParser.read_file"),
    _3_13.module("pipes", "shlex"),
    *(_3_13.lost(name, f"Add it with: pip install standard-{name}") for name in _PUBLISHED_APART.split()),
    _3_13.lost("audioop", "Add it with: pip install audioop-lts"),
    *_3_14.renamed("pkgutil", "importlib.util", find_loader="find_spec"),
    *(
        _3_14.lost(f"urllib.request:{name}", "Use urllib.request.urlretrieve.")
        for name in ("URLopener", "FancyURLopener")
    ),
    *(_3_14.lost(f"ast:{name}", "Use ast.Constant.") for name in ("Bytes", "NameConstant", "Num", "Str")),
    Release("setuptools", "82.0").module("pkg_resources", ".substitutes.pkg_resources", "Use importlib.metadata."),
]
