"""The figures of whole models, as Markdown."""

from collections.abc import Callable

from method import markdown
from model_method import MODEL, REFERENCE, Figures

Record = dict[str, Figures]  # a model's figures, by subject
Column = tuple[str, Callable[[Record], str]]
TOP_KERNELS, LONGEST_NAME = 15, 110


def figure(record: Record, subject: str, key: str) -> float | None:
    figures = record.get(subject, {})
    if key == "gpu_seconds" and key not in figures:
        key = "kernel_seconds"
    return figures.get(key)


def column(heading: str, subject: str, key: str, scale: float, form: str) -> Column:
    def cell(record: Record) -> str:
        if (value := figure(record, subject, key)) is not None:
            return format(value * scale, form)
        return "failed" if "failure" in record.get(subject, ()) else ""

    return heading, cell


def ratio(heading: str, over: tuple[str, str], under: tuple[str, str]) -> Column:
    def cell(record: Record) -> str:
        a, b = figure(record, *over), figure(record, *under)
        return f"{a / b:.2f}" if a is not None and b else ""

    return heading, cell


def left(record: Record) -> str:
    counts = record.get("Fusewire", {}).get("left")
    return "" if counts is None else ", ".join(f"{n} {op}" for op, n in counts.items()) or "nothing"


def sections(contenders: list[str]) -> dict[str, list[Column]]:
    def each(key: str, scale: float, form: str) -> list[Column]:
        return [column(name, name, key, scale, form) for name in contenders]

    def times(key: str) -> list[Column]:
        floor = column("Floor", MODEL, "floor_seconds", 1e3, ".2f")
        ours = ratio("Fusewire over Inductor", ("Fusewire", key), ("Inductor", key))
        return [floor, *each(key, 1e3, ".2f"), ours]

    eager = REFERENCE, "eager_error"
    return {
        "GPU time, in ms: a replayed CUDA graph of the step, or for training and for "
        "reduce-overhead the sum of the kernels' times": times("gpu_seconds"),
        "Wall time of a step from Python, in ms": times("wall_seconds"),
        "Kernels in a step": each("kernels", 1, ".0f"),
        "Peak memory, in GB": each("peak_bytes", 1e-9, ".1f"),
        "The first call, in seconds, while the other models compile too. reduce-overhead "
        "reuses Inductor's kernels": each("first_seconds", 1, ".1f"),
        "Relative L2 error against f32: eager's, and the others' over eager's": [
            column("eager", *eager, 1, ".2e"),
            *(ratio(name, (name, "error"), eager) for name in contenders if name != "eager"),
        ],
        "What Fusewire leaves to PyTorch": [("Ops", left)],
    }


def tables(records: dict[str, Record], contenders: list[str]) -> str:
    """It leaves out the columns and the tables that have no figure."""
    parts = []
    for title, columns in sections(contenders).items():
        filled = {head: cell for head, cell in columns if any(map(cell, records.values()))}
        rows = [[name, *(cell(r) for cell in filled.values())] for name, r in records.items()]
        if filled.keys() - {"Floor"}:
            parts.append(f"{title}.\n\n{markdown(['Model', *filled], rows)}")
    return "\n".join(parts)


def summary(name: str, record: Record, contenders: list[str]) -> str:
    """Of one model, with a row for each contender."""
    formats = {
        "GPU ms": ("gpu_seconds", 1e3, ".2f"),
        "Wall ms": ("wall_seconds", 1e3, ".2f"),
        "Kernels": ("kernels", 1, ".0f"),
        "Peak GB": ("peak_bytes", 1e-9, ".1f"),
        "First call s": ("first_seconds", 1, ".1f"),
        "Error": ("error", 1, ".2e"),
    }
    rows = [[c, *(column("", c, *f)[1](record) for f in formats.values())] for c in contenders]
    return f"{markdown([name, *formats], rows)}{record.get('Fusewire', {}).get('report', '')}\n"


def top_kernels(name: str, record: Record) -> str:
    parts = []
    for subject, figures in record.items():
        rows = [
            [f"`{kernel[:LONGEST_NAME]}`", f"{count:g}", f"{1e3 * seconds:.3f}"]
            for kernel, count, seconds in figures.get("profile", [])[:TOP_KERNELS]
        ]
        parts += [markdown([f"{name}, {subject}", "Calls", "ms"], rows)] if rows else []
    return "\n".join(parts)
