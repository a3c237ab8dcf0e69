"""Copies the headline figures of docs/performance.md into docs/speed.svg and the README."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
# The title, the peer, and the heading and first cell under which the figures stand.
CASES = [
    ("A DALI pipeline", "DALI", "Pipelines on a GPU", "training"),
    ("The same with RandAugment", "DALI", "With conditionals", "RandAugment"),
    ("Web mix (DALI: plain JPEGs)", "DALI", "The web's formats", "the web mix"),
    ("Your own Dataset", "torch", "Your own dataset on a GPU", "opens a path"),
]
WIDTH, LEFT, LONGEST_BAR, TOP, CASE_HEIGHT = 720, 290, 320, 46, 50


def rates(page: str, heading: str, row: str, peer: str) -> tuple[int, int]:
    """torchdali's and its peer's, from a cell "ours / theirs" or from their own columns."""
    section = page.partition(f"# {heading}\n")[2].partition("\n#")[0]
    table = [line.strip("| ").split(" | ") for line in section.splitlines() if line[:2] == "| "]
    cells = next((cells for cells in table if cells[0].partition(",")[0] == row), None)
    if cells is None:
        raise ValueError(f"docs/performance.md has no row {row!r} under {heading!r}")
    named = dict(zip(table[0], cells, strict=False))
    pair = (
        named["images/s"].split(" / ") if "images/s" in named else (named["torchdali"], named[peer])
    )
    ours, theirs = (int(cell.strip("*").replace(",", "")) for cell in pair)
    return ours, theirs


def outputs() -> dict[Path, str]:
    """The text that each file should have."""
    page = (ROOT / "docs/performance.md").read_text()
    if (machine := re.search(r"NVIDIA (\w+), (\d+) \w+ cores", page)) is None:
        raise ValueError('docs/performance.md names no machine as "NVIDIA H200, 16 Xeon cores"')
    title = "ImageNet training recipe, in images per second ({}, {} cores)".format(
        *machine.groups()
    )
    figures = [rates(page, heading, row, peer) for _, peer, heading, row in CASES]
    scale, height = LONGEST_BAR / max(map(max, figures)), TOP + CASE_HEIGHT * len(CASES)
    # An opaque card, because an image cannot know the colour of the page behind it.
    shapes = [
        f'<rect width="{WIDTH}" height="{height}" rx="8" fill="#f6f8fa"/>',
        f'<text x="16" y="26" font-weight="bold">{title}</text>',
    ]
    sentences = []
    for index, ((case, peer, *_), (ours, theirs)) in enumerate(zip(CASES, figures, strict=True)):
        top, ratio = TOP + index * CASE_HEIGHT, f"{ours / theirs:.{int(ours < 10 * theirs)}f}"
        shapes.append(f'<text x="16" y="{top + 13}">{case}</text>')
        shapes.append(f'<text x="16" y="{top + 33}" fill="#0969da">{ratio} times as fast</text>')
        bars = [("torchdali", ours, "#0969da", top), (peer, theirs, "#8c959f", top + 20)]
        for name, rate, colour, y in bars:
            length = round(rate * scale)
            shapes += [
                f'<text x="{LEFT - 8}" y="{y + 13}" text-anchor="end">{name}</text>',
                f'<rect x="{LEFT}" y="{y}" width="{length}" height="17" fill="{colour}"/>',
                f'<text x="{LEFT + length + 6}" y="{y + 13}">{rate:,}</text>',
            ]
        sentences.append(f"{case}: {ours:,}, and {theirs:,} with {peer}.")
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    image = f"![{title}. {' '.join(sentences)}](docs/speed.svg)"
    readme = re.sub(r"!\[.*\]\(docs/speed\.svg\)", image, (ROOT / "README.md").read_text())
    chart = "\n".join([opening, *shapes, "</svg>\n"])
    return {ROOT / "docs/speed.svg": chart, ROOT / "README.md": readme}


if __name__ == "__main__":
    for path, text in outputs().items():
        path.write_text(text)
