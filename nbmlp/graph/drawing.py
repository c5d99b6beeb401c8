"""A graph for people to read: as a listing, and as Graphviz source."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nbmlp.graph.nodes import Node, ancestors

Sections = Mapping[str, Mapping[str, Node]]  # the named results of each pass

_SOURCES = frozenset({"input", "batch"})


class _Entry(NamedTuple):
    """A node in words. `results` are the names under which a pass returns it."""

    name: str
    op: str
    args: list[str]
    detail: list[str]
    shape: str
    results: list[str]


def as_text(sections: Sections, sizes: Mapping[str, int]) -> str:
    """List each node on a line, in the first section that needs it."""
    lines = []
    for title, entries in _entries(sections, sizes):
        lines.append(f"{title}:")
        for entry in entries:
            call = f"{entry.op}({', '.join(entry.args + entry.detail)})"
            results = "".join(f" -> {result}" for result in entry.results)
            lines.append(_printable(f"  {entry.name}: {entry.shape} = {call}{results}"))
    return "\n".join(lines)


def as_graphviz(sections: Sections, sizes: Mapping[str, int]) -> str:
    """Write a digraph with a cluster for each section."""
    lines, edges = ["digraph network {", "  node [shape=box];"], []
    for number, (title, entries) in enumerate(_entries(sections, sizes)):
        lines += [f"  subgraph cluster_{number} {{", f"    label={_quoted(title)};"]
        for entry in entries:
            label = _quoted(" ".join([entry.op, *entry.detail]), entry.shape, *entry.results)
            style = "bold" if entry.results else "filled" if entry.op in _SOURCES else "solid"
            lines.append(f"    {entry.name} [label={label}, style={style}];")
            edges += [f"  {arg} -> {entry.name};" for arg in entry.args]
        lines.append("  }")
    return "\n".join([*lines, *edges, "}"])


def _entries(sections: Sections, sizes: Mapping[str, int]) -> Iterator[tuple[str, list[_Entry]]]:
    results: dict[Node, list[str]] = {}
    for outputs in sections.values():
        for name, node in outputs.items():
            results.setdefault(node, []).append(name)
    names: dict[Node, str] = {}

    def describe(node: Node) -> _Entry:
        names[node] = f"v{len(names)}"
        shape = " x ".join(str(sizes.get(axis, axis)) for axis in node.shape)
        args, detail = [names[arg] for arg in node.args], _detail(node)
        return _Entry(names[node], node.op, args, detail, shape, results.get(node, []))

    for title, outputs in sections.items():
        yield title, [describe(node) for node in ancestors(outputs.values()) if node not in names]


def _detail(node: Node) -> list[str]:
    if node.op in ("sum", "max", "index"):
        return [f"axis={node.detail}"]
    return [] if node.detail is None else [str(node.detail)]


def _printable(text: str) -> str:
    """Spell out control characters, with which a name could forge a line or drive a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _quoted(*lines: str) -> str:
    # Graphviz reads backslash escapes and HTML entities even inside quotes.
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(_printable(line).translate(escapes) for line in lines) + '"'
