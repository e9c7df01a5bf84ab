"""The simplification of an imported graph, by local rewrites that never add work."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from fewpix.graph.ir import Graph, Node
from fewpix.graph.passes import fold_padding, fold_pointwise, fold_selection

# A rule takes a node and the producer of its one input. It returns None if it does not apply.
# Otherwise it returns nodes that replace the node and any others of their names. The last of them
# has the node's value.
type Rule = Callable[[Graph, Node, Node], list[Node] | None]

# A rule is tried on every node before the next one is, so a fold into a producer has priority.
_RULES: tuple[Rule, ...] = (
    fold_pointwise.remove_identity,
    fold_pointwise.fold_affine_into_producer,
    fold_pointwise.fuse_activation,
    fold_pointwise.merge_tables,
    fold_selection.fold_into_producer,
    fold_pointwise.hoist_above_permutation,
    fold_pointwise.sink_gain,
    fold_pointwise.fold_affine_into_consumer,
    fold_selection.fold_into_consumer,
    fold_padding.fold_crop,
    fold_padding.fold_pad,
)


def simplify_graph(graph: Graph) -> Graph:
    """Return an equivalent float graph to which no rule applies."""
    while True:
        nodes = [node for node in graph if len(node.inputs) == 1]
        results = ((x, rule(graph, x, graph[x.inputs[0]])) for rule in _RULES for x in nodes)
        if not (match := next(((node, result) for node, result in results if result), None)):
            return graph
        graph = replace_node(graph, *match)


def append_node(graph: Graph, source: Node, node: Node) -> Graph:
    """Return `graph` with the one-input `node`, renamed, between `source` and its consumers."""
    name = fold_pointwise.find_unused_name(graph, f"{source.name}.{node.name}")
    return replace_node(graph, source, [source, replace(node, name=name, inputs=(source.name,))])


def remove_dead_nodes(nodes: Iterable[Node], output: str) -> tuple[Node, ...]:
    """Return those of `nodes`, which are in topological order, that node `output` depends on."""
    live_names, live_nodes = {output}, []
    for node in reversed(list(nodes)):
        if node.name in live_names:
            live_names.update(node.inputs)
            live_nodes.append(node)
    return tuple(live_nodes[::-1])


def replace_node(graph: Graph, old_node: Node, new_nodes: list[Node]) -> Graph:
    """Return `graph` with `new_nodes`, which are as the result of a `Rule` for `old_node`."""
    replaced = {node.name for node in (old_node, *new_nodes)}
    aliases, nodes = {old_node.name: new_nodes[-1].name}, list[Node]()
    for node in graph:
        if node.name in replaced:
            nodes, new_nodes = nodes + new_nodes, []
        elif old_node.name in node.inputs:
            nodes.append(replace(node, inputs=tuple(aliases.get(x, x) for x in node.inputs)))
        else:
            nodes.append(node)
    return Graph(remove_dead_nodes(nodes, aliases.get(graph.output.name, graph.output.name)))
