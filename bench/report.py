"""The tables and plots of a comparison."""

import statistics
from pathlib import Path

from matplotlib import pyplot

from cluster import Figures

# Gimbal's figures, and the peer's.
Turn = tuple[Figures, Figures]
# By peer and workload.
Results = dict[str, dict[str, list[Turn]]]

UNITS = {
    "rate": "messages/s",
    "cpu": "server µs/message",
    "p99": "p99 ms",
    "pause": "pause ms",
    "memory": "largest node, own MiB",
    "failed": "failed sends",
    "changes": "changes of master or sync set",
}
# Shown wherever they occur, since they would falsify the other figures.
MISHAPS = ["failed", "changes"]
SHOWN = {
    "64 in flight": ["rate", "p99", "cpu"],
    "batches": ["rate", "p99", "cpu", "memory"],
    "end to end": ["rate", "p99", "cpu", "memory"],
    "at half rate": ["p99"],
    "64 KiB": ["rate", "p99"],
    "cold backlog": ["rate", "p99"],
    "failover": ["pause", "failed"],
}
PLOTS = [
    ("64 in flight", "rate"),
    ("batches", "rate"),
    ("end to end", "rate"),
    ("64 in flight", "cpu"),
]


def write_report(results: Results, directory: Path) -> None:
    tables = [f"### {peer}\n\n{table(workloads)}\n" for peer, workloads in results.items()]
    (directory / "table.md").write_text("\n".join(tables))
    plot(results, directory / "comparison.png")


def table(workloads: dict[str, list[Turn]]) -> str:
    lines = ["| Workload | Measure | Gimbal | Peer | Ratio |", "|---|---|---|---|---|"]
    for title, turns in workloads.items():
        mishaps = [it for it in MISHAPS if any(side.get(it) for turn in turns for side in turn)]
        for name in dict.fromkeys([*SHOWN.get(title, ["rate"]), *mishaps]):
            if pairs := [(ours[name], theirs[name]) for ours, theirs in turns if name in theirs]:
                ratios = [ours / theirs for ours, theirs in pairs if theirs and name not in MISHAPS]
                columns = [[it[0] for it in pairs], [it[1] for it in pairs], ratios]
                lines.append(f"| {title} | {UNITS[name]} | {' | '.join(map(cell, columns))} |")
    return "\n".join(lines)


def cell(values: list[float]) -> str:
    def short(value: float) -> str:
        return f"{float(f'{value:.3g}'):,.8g}"

    spread = f" ({short(min(values))} to {short(max(values))})" if len(set(values)) > 1 else ""
    return short(statistics.median(values)) + spread if values else ""


def plot(results: Results, file: Path) -> None:
    figure, panels = pyplot.subplots(2, 2, figsize=(12, 8), layout="constrained")
    for panel, (title, name) in zip(panels.flat, PLOTS, strict=True):
        peers = [
            it for it in results if any(name in turn[1] for turn in results[it].get(title, []))
        ]
        for side, (label, colour) in enumerate([("Gimbal", "tab:blue"), ("Peer", "silver")]):
            found = [[turn[side][name] for turn in results[peer][title]] for peer in peers]
            medians = [statistics.median(values) for values in found]
            spread = [
                [abs(end(values) - statistics.median(values)) for values in found]
                for end in (min, max)
            ]
            places = [index + 0.4 * side - 0.2 for index in range(len(peers))]
            bars = panel.barh(places, medians, 0.4, xerr=spread, color=colour, label=label)
            panel.bar_label(bars, fmt=" {:,.0f}")
        panel.set(title=f"{title}: {UNITS[name]}", yticks=range(len(peers)), yticklabels=peers)
        panel.invert_yaxis()
        panel.margins(x=0.2)
    panels[0][0].legend()
    figure.savefig(file, dpi=80)
