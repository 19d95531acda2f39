"""The report's figures, as SVG. Their labels are kept as text, so that the browser finds fonts for any script."""

import io
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, ScalarFormatter

from espresso_ext.report.alignment import draw_tiers
from espresso_ext.runtime.values import layers_of

Row = dict[str, Any]
Arguments = ParamSpec("Arguments")

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "espresso-ext",
    "text.parse_math": False,
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.constrained_layout.use": True,
}
_MOST_CURVES = 6


def _svg(draw: Callable[Arguments, Axes]) -> Callable[Arguments, Markup]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **options: Arguments.kwargs) -> Markup:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), io.StringIO() as text:
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure: Any = draw(*arguments, **options).figure
            figure.savefig(text, format="svg", dpi=110, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
            return Markup(text.getvalue()[text.getvalue().index("<svg") :])

    return render


def _axes(x: str, y: str, height: float = 3.6) -> Axes:
    return Figure((5.6, height)).add_subplot(xlabel=x, ylabel=y)


def _legend(axes: Axes, columns: int = 3) -> Axes:
    axes.figure.legend(loc="outside upper center", ncols=columns)
    return axes


def _grouped(rows: Iterable[Row], key: str) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(row[key], []).append(row)
    return groups


@_svg
def wer_by_bit_rate(systems: Sequence[Row], part: str) -> Axes:
    """The bars are 95% intervals. Each kind of system without tokens has a horizontal line, at its best on dev."""
    axes = _axes("bit/s", f"{part} WER, %")
    layers = _grouped((row for row in systems if row["kind"] == "tokens"), "layer")
    for number, (layer, rows) in enumerate(sorted(layers.items(), key=lambda item: layers_of(item[0]))):
        rates = np.array([row["bit_rate"] for row in rows]) * 1.03 ** (number - (len(layers) - 1) / 2)  # Side by side.
        low, high = np.transpose([row[part]["interval"] for row in rows])
        axes.vlines(rates, low, high, f"C{number}", alpha=0.35)
        axes.plot(
            rates, [row[part]["wer"] for row in rows], f"C{number}o", label=f"layer {layer}" if layer else "fbank"
        )
    for kind, label, style in (
        ("continuous", "continuous", "--"),
        ("gmm", "GMM", ":"),
        ("transcripts", "untrained", "-."),
    ):
        if rows := [row for row in systems if row["kind"] == kind]:
            best = min(rows, key=lambda row: row["dev"]["wer"])
            axes.axhline(best[part]["wer"], color="0.25", linestyle=style, label=label)
            axes.axhspan(*best[part]["interval"], color="0.5", alpha=0.1, linewidth=0)
    ticks = sorted({round(row["bit_rate"]) for rows in layers.values() for row in rows})
    axes.set(xscale="log", xlim=(ticks[0] / 1.4, ticks[-1] * 1.4) if ticks else (100, 1000), ylim=(0, None))
    axes.set_xticks([tick for tick, before in zip(ticks, [0, *ticks], strict=False) if tick > 1.15 * before])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_locator=NullLocator())
    return _legend(axes)


@_svg
def by_layer(measures: Sequence[Row], name: str, label: str) -> Axes:
    axes = _axes("layer", label, 3.2)
    # Several layers together, such as 5+9, stand to the right of the single ones.
    places = {row["layer"]: row["layer"] for row in measures if isinstance(row["layer"], int)}
    for layer in sorted({row["layer"] for row in measures} - set(places), key=layers_of):
        places[layer] = max(places.values(), default=0) + 2
    for quantizer, rows in sorted(_grouped(measures, "quantizer").items()):
        if points := sorted((places[row["layer"]], row[name]) for row in rows if name in row):
            axes.plot(*np.transpose(points), "o-", label=quantizer)
    axes.set_xticks(list(places.values()), list(map(str, places)))
    return _legend(axes)


@_svg
def trade_off(sets: Sequence[Row], cost: str, error: str, labels: Mapping[str, str]) -> Axes:
    """Each token set's error against its cost, with its number and its 95% interval."""
    axes = _axes(labels[cost], labels[error], 3.2)
    for number, row in enumerate(sets):
        if error in row:
            point = (row[cost], row[error])
            low, high = row[f"{error}_interval"] or (row[error], row[error])
            axes.vlines(row[cost], low, high, f"C{number}", alpha=0.35)
            axes.plot(*point, "o", color=f"C{number}")
            axes.annotate(str(number + 1), point, (5, 4), textcoords="offset points")
    axes.set_xlim(0, 1.1 * max(row[cost] for row in sets) or None)
    return axes


@_svg
def codebook_use(counts: np.ndarray) -> Axes:
    axes = _axes("codes, from the most used", "frames, as a multiple of an even share")
    for number, each in enumerate(counts[:8], 1):
        axes.plot(np.sort(each)[::-1] / each.mean(), label=f"codebook {number}")
    axes.axhline(1, color="0.25", linestyle=":")
    axes.set(ylim=(0, None), xlim=(0, counts.shape[1]))
    return _legend(axes, 4)


@_svg
def phone_map(joint: np.ndarray, phones: Sequence[str], unit: str) -> Axes:
    """P(phone | token) for the 60 commonest phones, with the tokens sorted by their likeliest phone."""
    rows = [row for row in np.argsort(-joint.sum(1))[:60] if joint[row].any()]
    shares = joint[rows][:, joint.any(0)] / joint.sum(0)[joint.any(0)]
    axes = _axes(f"tokens of the first codebook, by their likeliest {unit}", "", max(3.6, 0.8 + 0.12 * len(rows)))
    image = axes.imshow(
        shares[:, np.lexsort((-shares.max(0), shares.argmax(0)))],
        "Blues",
        aspect="auto",
        vmin=0,
        vmax=1,
        interpolation="nearest",
    )
    axes.set_yticks(range(len(rows)), [phones[row] for row in rows], fontsize=7)
    axes.figure.colorbar(image, label=f"P({unit} | token)", shrink=0.6)
    return axes


@_svg
def training_curves(systems: Sequence[Row]) -> Axes:
    axes = _axes("epoch", "nats a frame: dev, and train dotted")
    for number, row in enumerate([row for row in systems if row["epochs"]][:_MOST_CURVES]):
        for part, style in (("dev", "-"), ("train", ":")):
            points = [(each["epoch"], each[part]) for each in row["epochs"] if part in each]
            label = f"system {row['number']}" if part == "dev" else None
            axes.plot(*np.transpose(points), style, color=f"C{number}", label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _legend(axes)


utterance = _svg(draw_tiers)
