"""Which rows of a part a figure shows, and the colour and marker of each."""

from itertools import cycle

from aewc.reporting.figures.canvas import Style
from aewc.reporting.part_tables import variant_text
from aewc.reporting.results import Group, Part, by_case

_MAX_CASES = 6
_MAX_ACROSS = 3
_MAX_SERIES = 10

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#6b4c9a", "#8c6d31", "#1f2733", "#7b8594"),
)
MARKERS = "osD^vP<>X*"
_LOOKS = [
    {"color": colour, "marker": marker} for colour, marker in zip(COLOURS, MARKERS, strict=True)
]
# A mode looks the same in every figure.
_MODES = (
    *("fixed_cos", "adaptive", "lwf_cos", "lwf", "fixed"),
    *("fixed_cos_mean_lambda", "rap", "fixed_scaled_mse", "adaptive_literal", "plain"),
)
_MODE_LOOKS = dict(zip(_MODES, _LOOKS, strict=True))


def looks(names: list[str]) -> dict[str, Style]:
    return dict(zip(names, cycle(_LOOKS)))


class Series:
    """A series is a mode, or with `by_variant`, a mode at one value of the other axes."""

    def __init__(self, part: Part, *, by_variant: bool) -> None:
        self._one_mode = len({group.label for group in part.groups}) == 1
        self._by_variant = by_variant and any(group.variant for group in part.groups)
        labels = {self.name(group): group.label for group in part.groups}
        self.styles = looks(list(labels)[:_MAX_SERIES])
        if not self._by_variant and set(labels.values()) <= set(_MODES):
            self.styles = {name: _MODE_LOOKS[label] for name, label in labels.items()}
        cases = by_case(group for group in part.groups if self.name(group) in self.styles)
        self.cases = dict(list(cases.items())[:_MAX_CASES])
        self.rows = -(-len(self.cases) // _MAX_ACROSS)
        self.columns = -(-len(self.cases) // self.rows)
        shown = sum(map(len, self.cases.values()))
        self.note = ""
        if shown < len(part.groups):
            self.note = f" It shows {shown} of the table's {len(part.groups)} rows."

    def panels(self) -> list[tuple[int, int, str, list[Group]]]:
        """Each case's row and column, name and groups."""
        return [(*divmod(n, self.columns), *case) for n, case in enumerate(self.cases.items())]

    def name(self, group: Group) -> str:
        if not self._by_variant:
            return group.mode
        return variant_text(group) if self._one_mode else f"{group.mode}, {variant_text(group)}"

    def style(self, group: Group, **changes: object) -> Style:
        return self.styles[self.name(group)] | changes

    def legend(self, **changes: object) -> dict[str, Style]:
        return {name: style | changes for name, style in self.styles.items()}
