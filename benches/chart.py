"""Draws the races that both programs ran, as bars in SVG."""

from html import escape

from timing import JAVA, OURS, Figures

PANELS = {
    "records_per_s": ("Records a second (more is better)", ",.0f"),
    "cpu_us_per_record": ("CPU µs a record (less is better)", ".1f"),
    "peak_mib": ("Peak MiB (less is better)", ",.0f"),
}
COLOURS = {OURS: "#1769c2", JAVA: "#a6adb5"}
LABELS_WIDTH, PANEL_WIDTH, LONGEST_BAR = 150, 250, 170
TOP, ROW_HEIGHT, BAR_HEIGHT = 64, 44, 16


def draw(results: list[Figures]) -> str:
    races = {(one.label, one.runner): one for one in results if one.records_per_s}
    labels = [label for label, runner in races if runner == JAVA]
    labels = labels or [label for label, _ in races]
    width, height = LABELS_WIDTH + PANEL_WIDTH * len(PANELS), TOP + ROW_HEIGHT * len(labels)
    shapes = [_box(0, 0, width, height, "#fff")]
    for index, (runner, colour) in enumerate(COLOURS.items()):
        left = LABELS_WIDTH + 130 * index
        shapes += [_box(left, 11, 12, 12, colour), _text(left + 18, 22, runner)]
    shapes += [_text(12, TOP + ROW_HEIGHT * row + 21, label) for row, label in enumerate(labels)]

    for panel, (name, (title, style)) in enumerate(PANELS.items()):
        left = LABELS_WIDTH + PANEL_WIDTH * panel
        shapes.append(_text(left, TOP - 14, title))
        bars = [
            (TOP + ROW_HEIGHT * row + (BAR_HEIGHT + 1) * place, colour, getattr(found, name))
            for row, label in enumerate(labels)
            for place, (runner, colour) in enumerate(COLOURS.items())
            if (found := races.get((label, runner)))
        ]
        for top, colour, value in bars:
            length = LONGEST_BAR * value / max(value for _, _, value in bars)
            shapes.append(_box(left, top, length, BAR_HEIGHT, colour))
            shapes.append(_text(left + length + 5, top + 13, format(value, style)))

    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" role="img" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">'
    )
    title = f"<title>{OURS} beside the {JAVA}</title>"
    return "\n".join([opening, title, *shapes, "</svg>\n"])


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.1f}" y="{y}">{escape(text)}</text>'
