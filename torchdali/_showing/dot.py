"""Writes a pipeline's graph in the language of Graphviz."""

from collections.abc import Sequence

from torchdali._graph.node import DataNode, Node
from torchdali._showing.explanation import title

_COLOURS = {"cpu": "blue", "mixed": "purple", "gpu": "darkgreen"}


def _quoted(*lines: str | None) -> str:
    escaped = (line.replace("\\", "\\\\").replace('"', '\\"') for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'


def dot_graph(
    nodes: Sequence[Node], outputs: Sequence[tuple[Node, int]], tensors: bool, colours: bool
) -> str:
    """Arguments are left out, for they may be long or secret."""
    names, lines = {node: f"node{place}" for place, node in enumerate(nodes)}, []

    def start(node: Node, index: int) -> str:
        return f"{names[node]}_{index}" if tensors else names[node]

    for node, name in names.items():
        colour = f", color={_COLOURS[node.device]}" if colours else ""
        lines.append(f"{name} [label={_quoted(title(node), node.operator.name)}{colour}]")
        labels = [""] * len(node.inputs) + [*node.arguments] + ["if"] * bool(node.branch)
        for data, label in zip(node.dependencies, labels, strict=True):
            lines.append(f"{start(data._source, data._index)} -> {name} [label={_quoted(label)}]")
        for index in range(node.operator.output_count() if tensors else 0):
            label = _quoted(DataNode(node, index).name)
            lines += [f"{name}_{index} [label={label}, shape=box]", f"{name} -> {name}_{index}"]
    for place, output in enumerate(outputs):
        lines.append(f'output{place} [label="output {place}", shape=none]')
        lines.append(f"{start(*output)} -> output{place}")
    return "digraph pipeline {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
