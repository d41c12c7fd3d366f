"""Read a graph from text: bare arrows, dagitty's language, or Graphviz's DOT."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import unquote

from deconfounder.errors import InputError
from deconfounder.wording import listed

MOST_CHARACTERS = 200_000
MOST_ARROWS = 100_000
_DEEPEST = 30

_TOKEN = re.compile(
    r"""(?P<skip>(?:[\s\ufeff]|//[^\n]*|\#[^\n]*|/\*.*?\*/)++)
    |(?P<text>"(?:[^"\\]|\\.)*+")
    |(?P<arrow><->|->|<-(?!@))
    |(?P<vague><-@|[-@]-[->@]|--)
    |(?P<word>-?[\w.]+)
    |(?P<sign>[{}\[\];,=:+])""",
    re.VERBOSE | re.DOTALL,
)
_LEGACY_NODE = re.compile(
    r"^\s*([^\s{};<>]+)(?:[ \t]+([EOAU]+|\d+))?(?:[ \t]+@(\S+))?[ \t\r]*$", re.MULTILINE
)
_ANGLE = re.compile("[<>]")
_KINDS = {"dag", "pdag", "mag", "pag", "digraph", "graph"}
_MARKS = {
    "hidden": ("latent", "l", "unobserved", "u", "hidden"),
    "selection": ("selected", "s", "selection"),
    "exposure": ("exposure", "e", "source", "treatment"),
    "outcome": ("outcome", "o", "target"),
    "adjusted": ("adjusted", "a"),
}
_OF_ARROWS = {"dir", "style", "pos"}
_READ = {*_OF_ARROWS, "observed", *(key for keys in _MARKS.values() for key in keys)}
_NO = {"false", "no", "0", "0.0"}

Attributes = dict[str, str]


def _is_set(key: str, value: str) -> bool:
    """In DOT, a target with a value is the window in which a link opens."""
    return value == "yes" if key == "target" else value.lower() not in _NO


@dataclass(kw_only=True)
class ParsedGraph:
    """A graph as it was written, before it is checked."""

    nodes: dict[str, Attributes] = field(default_factory=dict)
    arrows: list[tuple[str, str]] = field(default_factory=list)
    confounded: list[tuple[str, str]] = field(default_factory=list)  # a <-> b

    def marked(self, mark: str) -> list[str]:
        return [
            name
            for name, attributes in self.nodes.items()
            if any(_is_set(key, attributes.get(key, "no")) for key in _MARKS[mark])
            or (mark == "hidden" and attributes.get("observed", "").lower() in _NO)
        ]


def require_few_arrows(count: int) -> None:
    if count > MOST_ARROWS:
        raise InputError(f"The graph has over {MOST_ARROWS:,} arrows, which is the limit.")


class _Token(NamedTuple):
    kind: str  # word, text, arrow, end, or the sign itself
    value: str
    at: int
    starts_line: bool


def _mistake(text: str, at: int, problem: str) -> InputError:
    line = text.count("\n", 0, at) + 1
    near = f"at {text[at : at + 25].splitlines()[0]!r}" if at < len(text) else "at its end"
    return InputError(f"Cannot read line {line:,} of the graph, {near}: {problem}.")


def _end_of_markup(text: str, start: int) -> int:
    """DOT's HTML strings are held in angle brackets, which nest."""
    depth = 0
    for match in _ANGLE.finditer(text, start):
        depth += 1 if match[0] == "<" else -1
        if not depth:
            return match.end()
    raise _mistake(text, start, "this < is never closed")


def _tokens(text: str) -> list[_Token]:
    tokens: list[_Token] = []
    at, starts_line = 0, True
    while at < len(text):
        if match := _TOKEN.match(text, at):
            kind, value, end = str(match.lastgroup), match[0], match.end()
        elif text[at] == "<" and tokens and tokens[-1].kind == "=":
            kind, value, end = "word", "markup", _end_of_markup(text, at)
        elif text.startswith(('"', "/*"), at):
            raise _mistake(text, at, "it is never closed")
        else:
            raise _mistake(text, at, 'write arrows as ->, and put names with signs in "quotes"')
        # A hyphen that touches the word before it is part of a name, not the sign of a number.
        if kind == "word" and value[0] == "-" and at and text[at - 1].isalnum():
            raise _mistake(text, at, 'put a name with a hyphen in "quotes"')
        if kind == "vague":
            raise _mistake(text, at, "each edge needs a direction: ->, <-, or <-> if confounded")
        if kind == "text":
            value = re.sub(r'\\(["\\])|\\\r?\n', lambda escape: escape[1] or "", value[1:-1])
        if kind != "skip":
            tokens.append(_Token(value if kind == "sign" else kind, value, at, starts_line))
        at, starts_line = end, kind == "skip" and "\n" in value
    return [*tokens, _Token("end", "", len(text), True)]


class _Parser:
    def __init__(self, text: str):
        self.text, self.tokens, self.place = text, _tokens(text), 0
        self.parsed, self.language, self.n_arrows = ParsedGraph(), "bare", 0

    def peek(self, ahead: int = 0) -> _Token:
        return self.tokens[min(self.place + ahead, len(self.tokens) - 1)]

    def accept(self, *kinds: str) -> _Token | None:
        if (token := self.peek()).kind not in kinds:
            return None
        self.place += 1
        return token

    def fail(self, problem: str) -> InputError:
        return _mistake(self.text, self.peek().at, problem)

    def keyword(self, ahead: int = 0) -> str:
        return self.peek(ahead).value.lower() if self.peek(ahead).kind == "word" else ""

    def name(self) -> str:
        if not (token := self.accept("word", "text")):
            raise self.fail("a name should come here")
        pieces = [token.value]
        while token.kind == self.peek(1).kind == "text" and self.accept("+"):
            pieces.append(self.peek().value)
            self.place += 1
        return "".join(pieces)

    def graph(self) -> ParsedGraph:
        start = int(self.keyword() == "strict")
        brace = start + 1 + (self.peek(start + 1).kind in ("word", "text"))
        if self.keyword(start) in _KINDS and self.peek(brace).kind == "{":
            if self.keyword(start) in ("mag", "pag"):
                raise self.fail(
                    f"a {self.keyword(start)} is an ancestral graph, whose arrows may hide common "
                    "causes. Give a dag, with those causes as hidden nodes"
                )
            self.language = "dot" if self.keyword(start).endswith("graph") else "dagitty"
            self.place = brace
            self.group({"node": {}, "edge": {}}, 0)
            self.accept(";")
        else:
            self.statements({"node": {}, "edge": {}}, 0)
        if self.peek().kind != "end":
            raise self.fail("the graph has already ended")
        return self.parsed

    def attributes(self) -> Attributes:
        found = {}
        while self.accept("["):
            while not self.accept("]"):
                key = self.name().lower()
                if key not in _READ and self.language == "bare" and self.peek().kind != "=":
                    raise self.fail(f"there is no mark {key!r}; the marks are {listed(_MARKS)}")
                found[key] = self.name() if self.accept("=") else "yes"
                self.accept(",", ";")
        # Only these are read, and defaults are copied to every node.
        return {key: value for key, value in found.items() if key in _READ}

    def group(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        if depth > _DEEPEST:
            raise self.fail(f"braces may be nested {_DEEPEST} deep at most")
        self.accept("{")
        names = self.statements(dict(defaults), depth + 1)
        if not self.accept("}"):
            raise self.fail("a closing } is missing")
        return names

    def statements(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        names: dict[str, None] = {}
        before_comma = None
        while self.peek().kind not in ("}", "end"):
            if self.accept(";"):
                continue
            start, count = self.peek().at, self.n_arrows
            names.update(dict.fromkeys(self.statement(defaults, depth)))
            has_arrows = self.n_arrows > count
            if before_comma not in (None, has_arrows):
                raise _mistake(self.text, start, "group the ends of an arrow as in u -> {a b}")
            before_comma = has_arrows if self.accept(",") else None
            is_apart = self.peek().starts_line or self.peek().kind in ";}"
            if not (depth or is_apart or before_comma is not None):
                raise self.fail('put a name with spaces in "quotes", and a ; between statements')
        return list(names)

    def statement(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        word = self.keyword()
        is_setting = word == "graph" or (word in defaults and self.language == "dot")
        if is_setting and self.peek(1).kind == "[":
            self.place += 1
            defaults[word] = defaults.get(word, {}) | self.attributes()
            return []
        if self.peek(1).kind == "=":
            self.name(), self.accept("="), self.name()
            return []
        ends, arrows = [self.end(defaults, depth)], []
        while arrow := self.accept("arrow"):
            arrows.append(arrow.value)
            ends.append(self.end(defaults, depth))
        start, attributes = self.peek().at, self.attributes()
        if self.language == "bare" and arrows and attributes.keys() - _OF_ARROWS:
            # It reads as a mark on the last node, but would be one on the arrow.
            problem = "mark a node in a statement of its own, as in u [hidden]"
            raise _mistake(self.text, start, problem)
        for left, arrow_sign, right in zip(ends, arrows, ends[1:], strict=False):
            self.join(left, arrow_sign, right, defaults["edge"] | attributes)
        for name in [] if arrows else ends[0]:
            self.parsed.nodes[name] |= attributes
        return [name for names in ends for name in names]

    def end(self, defaults: dict[str, Attributes], depth: int) -> list[str]:
        """The nodes at one end of an arrow."""
        is_dot = self.language == "dot"
        if is_dot and self.keyword() == "subgraph":
            self.place += 1
            self.accept("word", "text")
        if self.peek().kind == "{":
            return self.group(defaults, depth)
        names: list[str] = []
        while not names or (is_dot and self.peek(1).kind in ("word", "text") and self.accept(",")):
            names.append(self.name())
            self.parsed.nodes.setdefault(names[-1], dict(defaults["node"]))
            while is_dot and self.accept(":"):
                self.name()  # a port says only where the arrow is drawn
        return names

    def join(self, left: list[str], arrow: str, right: list[str], attributes: Attributes) -> None:
        self.n_arrows += len(left) * len(right)
        require_few_arrows(self.n_arrows)
        if "invis" in attributes.get("style", ""):
            return
        if (direction := attributes.get("dir")) == "none":
            raise self.fail("the edge before this has dir=none, and each edge needs a direction")
        if (arrow == "<-") != (direction == "back"):
            left, right = right, left
        is_confounded = arrow == "<->" or direction == "both"
        pairs = self.parsed.confounded if is_confounded else self.parsed.arrows
        pairs.extend((tail, head) for tail in left for head in right)


def _is_legacy(text: str) -> bool:
    """dagitty's first format has a line for each node, an empty line, and then their children."""
    nodes, *children = re.split(r"\n\s*\n", text.strip(), maxsplit=1)
    return (
        bool(children)
        and not re.search("->|<-|[{[]", text)
        and all(map(_LEGACY_NODE.fullmatch, nodes.splitlines()))
    )


def _legacy(text: str) -> ParsedGraph:
    nodes, children = re.split(r"\n\s*\n", text.strip(), maxsplit=1)
    parsed = ParsedGraph()
    for name, status, place in _LEGACY_NODE.findall(nodes):
        marks = {letter.lower(): "yes" for letter in status if letter.isalpha()}
        parsed.nodes[unquote(name)] = marks | {"pos": place}
    for line in filter(str.strip, children.splitlines()):
        # A place after a child is only where its arrow bends.
        parent, *others = names = [unquote(word) for word in line.split() if word[0] != "@"] or [""]
        if unknown := [name for name in names if name not in parsed.nodes]:
            raise _mistake(text, text.rindex(line), f"{unknown[0]!r} is not among the nodes above")
        parsed.arrows.extend((parent, child) for child in others)
    return parsed


def parse(text: str) -> ParsedGraph:
    if len(text) > MOST_CHARACTERS:
        raise InputError(
            f"The text is over the limit of {MOST_CHARACTERS:,} characters. Group arrows as in "
            "u -> {a b}, or give pairs in Python."
        )
    return _legacy(text) if _is_legacy(text) else _Parser(text).graph()
