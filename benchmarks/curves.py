"""The scaling curves, as benchmarks/out/scaling.png."""

from benchmarks.harness import OUT

_PANELS = {
    "seconds": "Join, broadcast and barrier (s)",
    "cpu": "Server CPU for that (s)",
    "mb": "Server memory (MB)",
}


def draw(series):
    """From lists of points, by the ranks that each member stands for."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for ranks_each, points in series.items():
            members = [point["members"] for point in points]
            label = (
                "rdzv, a connection a rank" if ranks_each == 1 else f"rdzv, agents of {ranks_each}"
            )
            axes.plot(members, [point[field] for point in points], marker="o", label=label)
            if field == "seconds" and "tcpstore" in points[0]:
                times = [point["tcpstore"] for point in points]
                axes.plot(members, times, marker="s", color="gray", label="TCPStore")
        axes.set(title=title, xlabel="connections", xlim=0, ylim=0)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(OUT / "scaling.png", dpi=90)
