"""The dependency graph, from YAML."""

import os
from pathlib import Path

import yaml

from langgraph_ctx.incident.sources.protocols import SourceError
from langgraph_ctx.support.text_file import FileError, read_text
from langgraph_ctx.support.yaml_file import YamlReader

_MOST_BYTES = 2 * 2**20
_MOST_EDGES = 200_000
_CALLS = ("depends_on", "dependsOn", "depends-on", "dependencies", "calls", "downstream")
_SHAPE = "Give each service with those it calls, as in `checkout: [payments, cart]`."


def read_dependencies(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    """For each service, those that it calls. Compose's `services:` with `depends_on:` is read too."""
    file = Path(path).expanduser()
    try:
        text = read_text(file, _MOST_BYTES, f"it is over {_MOST_BYTES // 2**20} MB. Keep only the services in it.")
    except FileError as error:
        raise SourceError(str(error)) from None
    try:
        graph = _graph(file, text)
    except FileError as error:
        raise SourceError(f"{error} {_SHAPE}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise SourceError(f"{path}, line {line}: {error.problem}. {_SHAPE}") from None
    if not graph:
        raise SourceError(f"{path} names no services. {_SHAPE}")
    return graph


def _graph(file: Path, text: str) -> dict[str, list[str]]:
    graph: dict[str, list[str]] = {}
    edges = 0
    # Nodes, not values: a service called `no` or `007` keeps its name, and one listed twice keeps both lists.
    for root in YamlReader(file).documents(text):
        for service, calls in _services(root):
            names = _names(calls)
            edges += len(names) + 1
            if edges > _MOST_EDGES:
                raise SourceError(f"{file} has over {_MOST_EDGES:,} dependencies.")
            graph[service] = list(dict.fromkeys([*graph.get(service, ()), *names]))
    return graph


def _services(node: yaml.Node) -> list[tuple[str, yaml.Node]]:
    if _is_empty(node):
        return []
    for key, inner in _pairs(node):
        is_table = isinstance(inner, yaml.MappingNode) or (
            isinstance(inner, yaml.SequenceNode) and any(map(_pairs, inner.value))
        )
        if key in ("services", "dependencies") and is_table:
            node = inner
            break
    if isinstance(node, yaml.MappingNode):
        return [(name, _calls(value)) for name, value in _pairs(node)]
    if isinstance(node, yaml.SequenceNode):
        return [(_name(item), _calls(item)) for item in node.value]
    raise _wrong(node, "expected services")


def _calls(node: yaml.Node) -> yaml.Node:
    if not isinstance(node, yaml.MappingNode):
        return node
    fields = dict(_pairs(node))
    # To some people upstream is what calls a service, and to others what it calls.
    if "upstream" in fields and not fields.keys() & set(_CALLS):
        raise _wrong(node, "`upstream` can mean either direction")
    return next((fields[key] for key in _CALLS if key in fields), yaml.SequenceNode("", []))


def _names(node: yaml.Node) -> list[str]:
    if isinstance(node, yaml.SequenceNode):
        return [_name(item) for item in node.value if not _is_empty(item)]
    if isinstance(node, yaml.MappingNode):
        return [name for name, _ in _pairs(node)]
    return [] if _is_empty(node) else [name.strip() for name in node.value.split(",") if name.strip()]


def _name(node: yaml.Node) -> str:
    if isinstance(node, yaml.MappingNode):
        fields = dict(_pairs(node))
        node = fields.get("name") or fields.get("service") or node
    return _scalar(node)


def _scalar(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _wrong(node, "expected a service's name")
    return str(node.value.strip())


def _pairs(node: yaml.Node) -> list[tuple[str, yaml.Node]]:
    if not isinstance(node, yaml.MappingNode):
        return []
    yaml.constructor.SafeConstructor().flatten_mapping(node)
    return [(_scalar(key), value) for key, value in node.value]


def _is_empty(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


def _wrong(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
