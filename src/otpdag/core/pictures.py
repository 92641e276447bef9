"""Draws graphical models. Observed nodes are dark, noise is grey, and backward maps are dashed."""

from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, Rectangle

from otpdag.canvas import canvas, literal

Nodes = Sequence[Mapping[str, Any]]  # the fields of `core.graph.Node`
Arcs = Sequence[Sequence[str]]

_UNROLLED = ("t−1", "t", "t+1")
_MOST_NODES, _LONGEST_NAME = 50, 40  # more nodes, or longer names, would make a picture too wide to read


def draw_graph(nodes: Nodes, backward: Arcs = ()) -> Figure:
    """Draw one graph. Of a large graph, only the first nodes are drawn."""
    kept = {node["name"] for node in nodes[:_MOST_NODES]}
    shown = [
        {**node, "parents": [parent for parent in node["parents"] if parent in kept]} for node in nodes[:_MOST_NODES]
    ]
    title = f"the first {len(shown)} of {len(nodes):,} nodes" if len(shown) < len(nodes) else ""
    return draw_graphs({title: (shown, [arc for arc in backward if kept.issuperset(arc)])})


def draw_graphs(panels: Mapping[str, tuple[Nodes, Arcs]]) -> Figure:
    laid_out = {title: _layout(*panel) for title, panel in panels.items()}
    spans = np.array([np.ptp(list(positions.values()), axis=0) for _, _, positions in laid_out.values()]) + 1.6
    widths = np.maximum(spans[:, 0], 2.8)
    figure, axes = canvas(1, len(panels), widths.sum(), 0.8 * spans[:, 1].max() + 0.3, width_ratios=widths)
    for panel, (title, drawing) in zip(axes.flat, laid_out.items(), strict=True):
        _draw(panel, *drawing)
        panel.set_title(literal(title), fontsize=10)
    return figure


def with_noise(nodes: Nodes) -> Nodes:
    """The extended graph of Figure 1b: each node gains an exogenous parent."""
    noise = [{"name": f"U{node['name'].removeprefix('X')}", "parents": [], "noise": True} for node in nodes]
    return [
        *noise,
        *({**node, "parents": [*node["parents"], source["name"]]} for node, source in zip(nodes, noise, strict=True)),
    ]


def _layout(nodes: Nodes, backward: Arcs) -> tuple[Nodes, Arcs, dict[str, tuple[float, float]]]:
    """Place the nodes in layers, each above its children. A Markov chain is unrolled over three steps."""
    graph = nx.DiGraph()
    graph.add_nodes_from(node["name"] for node in nodes)
    graph.add_edges_from((parent, node["name"]) for node in nodes for parent in node["parents"])
    spacing = max(1.1, 0.085 * max(len(literal(name, _LONGEST_NAME)) for name in graph) + 0.4)
    positions: dict[str, tuple[float, float]] = {}
    for height, layer in enumerate(nx.topological_generations(graph.reverse())):
        layer.sort(key=lambda name: (np.mean([positions[child][0] for child in graph[name]] or [0]), name))
        positions.update({name: (spacing * (i - (len(layer) - 1) / 2), height) for i, name in enumerate(layer)})
    if not any(node.get("lagged") for node in nodes):
        return nodes, backward, positions
    unrolled = [
        {
            "name": f"{node['name']}({step})",
            "observed": node["observed"],
            "parents": [f"{parent}({step})" for parent in node["parents"]]
            + [f"{node['name']}({_UNROLLED[index - 1]})"] * (node["lagged"] and index > 0),
        }
        for index, step in enumerate(_UNROLLED)
        for node in nodes
    ]
    return (
        unrolled,
        [[f"{name}({step})" for name in arc] for arc in backward for step in _UNROLLED],
        {f"{name}({step})": (x + 1.2 * i, y) for name, (x, y) in positions.items() for i, step in enumerate(_UNROLLED)},
    )


def _draw(panel: Any, nodes: Nodes, backward: Arcs, positions: Mapping[str, tuple[float, float]]) -> None:
    boxes = {}
    for node in nodes:
        fill = "0.2" if node.get("observed") else "0.8" if node.get("noise") else "white"
        box = {"boxstyle": "round,pad=0.5,rounding_size=0.9", "facecolor": fill}
        ink = "white" if node.get("observed") else "black"
        label = literal(node["name"], _LONGEST_NAME)
        text = panel.text(*positions[node["name"]], label, ha="center", va="center", color=ink, bbox=box, fontsize=9)
        boxes[node["name"]] = text.get_bbox_patch()
    forward = [(parent, node["name"]) for node in nodes for parent in node["parents"]]
    for arcs, bend, colour, dashes in ((forward, 0.0, "0.3", "-"), (backward, 0.45, "#D55E00", "--")):
        for tail, head in arcs:
            skips_a_layer = abs(positions[tail][1] - positions[head][1]) > 1
            curve = f"arc3,rad={bend or 0.3 * skips_a_layer}"
            ends = {"patchA": boxes[tail], "patchB": boxes[head], "arrowstyle": "-|>", "mutation_scale": 11}
            arrow = FancyArrowPatch(positions[tail], positions[head], connectionstyle=curve, **ends)
            arrow.set(color=colour, linestyle=dashes)
            panel.add_patch(arrow)
    for plate in {node.get("plate") for node in nodes} - {None}:
        inside = np.array([positions[node["name"]] for node in nodes if node.get("plate") == plate])
        corner, size = inside.min(0) - 0.4, np.ptp(inside, axis=0) + 0.8
        panel.add_patch(Rectangle(tuple(corner), *size, fill=False, edgecolor="0.6"))
        panel.text(*(corner + 0.05), literal(plate, _LONGEST_NAME), color="0.4", fontsize=8)
    low, high = np.min(list(positions.values()), 0), np.max(list(positions.values()), 0)
    panel.set(xlim=(low[0] - 0.9, high[0] + 0.9), ylim=(low[1] - 0.6, high[1] + 0.6))
    panel.axis("off")
