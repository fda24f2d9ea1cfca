"""The scaling curves, as benchmarks/out/scaling.png."""

from benchmarks.harness import OUT

_PANELS = {
    "seconds": "Join, broadcast and barrier (s)",
    "cpu": "Server CPU for that (s)",
    "mb": "Server memory (MB)",
}


def draw(points):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.3), layout="constrained")
    for axes, (field, title) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for name, style in [
            (field, {"marker": "o"}),
            ("tcpstore", {"marker": "s", "color": "gray"}),
        ]:
            if name == field or field == "seconds":
                known = [(point["ranks"], point[name]) for point in points if name in point]
                label = "rdzv, 8 ranks a relay" if name == field else "TCPStore"
                axes.plot(*zip(*known, strict=True), label=label, **style)
        axes.set(title=title, xlabel="ranks", xlim=0, ylim=0)
        axes.grid(alpha=0.3)
    figure.axes[0].legend()
    figure.savefig(OUT / "scaling.png", dpi=90)
