"""Results as Markdown tables. Each row is printed as soon as it has been measured."""


def print_header(*titles):
    """Start a table whose first column is aligned left, and the others right."""
    print()
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1), flush=True)


def print_row(*cells):
    """Print one row, with three significant digits for each float."""
    texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def format_ratio(ratio):
    return f"{ratio:.2f}×"


def format_shape(shape):
    return "×".join(map(str, shape))


def print_comparison_header(subject, unit):
    """Start a table for `print_comparison`."""
    print_header(subject, f"nntrain ({unit})", "Baseline", f"Baseline ({unit})", "Speedup")


def print_comparison(title, times):
    """Print a row for each baseline in `times`, which maps `nntrain` and the baselines to times."""
    nntrain_time = times["nntrain"]
    for name, baseline_time in times.items():
        if name != "nntrain":
            speedup = format_ratio(baseline_time / nntrain_time)
            print_row(title, nntrain_time, name, baseline_time, speedup)
