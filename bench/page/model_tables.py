"""Markdown tables of the figures of families.py and architectures.py, which have no peer."""

import statistics

from results import figure

from page.tables import markdown

OTHER_WORK = {
    "prefill": "prefill of {}",
    "decode": "decode, {} cached",
    "kv8": "decode, {} cached at 8 bits",
    "sampled": "top-k and top-p, {} cached",
    "serve": "{} clients",
    "lora": "LoRA step, {} x {}",
}


def works(figures: dict) -> dict[str, dict]:
    return {name: each for name, each in figures.items() if ":" in name}


def first(figures: dict, kind: str) -> str | None:
    """The first work of that kind, which has a column of its own."""
    return next((name for name in works(figures) if name.startswith(f"{kind}:")), None)


def rate(figures: dict, kind: str) -> float | None:
    samples = figures.get(first(figures, kind), {}).get("samples")
    return statistics.median(samples) if samples else None


def errors(figures: dict) -> list[str]:
    """Each cause once."""
    return list(
        dict.fromkeys(e["error"] for e in (*works(figures).values(), figures) if "error" in e)
    )


def rates(figures: dict, names: list[str]) -> str:
    """Those works in words, and then whatever failed."""
    parts = []
    for name in names:
        kind, sizes = name.split(":")
        title = OTHER_WORK[kind].format(*(f"{int(size):,}" for size in sizes.split("x")))
        if "samples" not in (each := figures.get(name, {})):
            parts.append(f"{title}: none")
        else:
            peak = f" in {each['peak_bytes'] / 1e9:.1f} GB" if kind in ("serve", "lora") else ""
            parts.append(f"{title}: {figure(each['samples'])}{peak}")
    return "; ".join(parts + [f"**failed**: {e}".replace("|", "/") for e in errors(figures)])


def number(value: float | None) -> str:
    return "-" if value is None else figure([value])


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.0%}"


def times(value: float | None, base: float | None) -> str:
    return f"{value / base:.2f}x" if value and base else "-"


def families(report: dict) -> str:
    """Ratios are to the first model's prefill rate, and to its share of the read limit."""
    name, base = next(iter(report["models"].items()))

    def cells(name: str, figures: dict) -> list[str]:
        model, _, layers = name.partition(":")
        shown = {first(figures, "prefill"), first(figures, "decode")}
        return [
            f"{model}, {layers} layers" if layers else model,
            number(rate(figures, "prefill")),
            times(rate(figures, "prefill"), rate(base, "prefill")),
            number(rate(figures, "decode")),
            number(figures["bytes"] / 1e9 if "bytes" in figures else None),
            percent(figures.get("share")),
            times(figures.get("share"), base.get("share")),
            rates(figures, [work for work in works(figures) if work not in shown]),
        ]

    header = ["Model", "Prefill:", f"Of {name}'s:", "Decode:", "GB a token:", "Of the read limit:"]
    rows = (cells(*model) for model in report["models"].items())
    return markdown([*header, f"Of {name}'s:", "Other work"], rows)


def weights_rate(figures: dict) -> float | None:
    """The prefill rate, scaled by the weights that a token uses, so that sizes do not matter."""
    prefill = rate(figures, "prefill")
    return prefill and prefill * figures["bytes"]


def ranking(report: dict, worst: int | None = None) -> str:
    """Llama, and then the rest from the lowest share of the read limit, or the most launches.

    With `worst`, only so many by each of the three measures, and the median.
    """
    models = report["models"]
    measures = [
        lambda figures: figures.get("share") or 0,
        lambda figures: -figures.get("launches", 0),
        lambda figures: weights_rate(figures) or 0,
    ]
    chosen = {n for m in measures for n in sorted(models, key=lambda n: m(models[n]))[:worst]}
    order = sorted(chosen - {"llama"}, key=lambda n: [m(models[n]) for m in measures])
    base = weights_rate(models["llama"])

    def values(figures: dict) -> list[float | None]:
        return [figures.get("launches"), figures.get("share"), weights_rate(figures)]

    def cells(name: str, launches: float, share: float, prefill: float) -> list[str]:
        return [name, number(launches), percent(share), times(prefill, base)]

    columns = zip(*map(values, models.values()), strict=True)
    medians = [statistics.median(list(filter(None, column)) or [0]) or None for column in columns]
    rows = [
        cells("llama", *values(models["llama"])),
        cells(f"the median of all {len(models)}", *medians),
        *(cells(f"{n} {rates(models[n], [])}".strip(), *values(models[n])) for n in order),
    ]
    header = [
        "Architecture",
        "Launches a layer:",
        "Decode, of the read limit:",
        "Prefill, of Llama's:",
    ]
    return markdown(header, rows)
