"""Results as Markdown."""


def print_table(titles, rows):
    """Print a Markdown table. Floats are formatted with three decimals."""
    for row in (titles, ["---"] * len(titles), *rows):
        print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print()
