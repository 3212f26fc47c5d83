"""From the strongest edit of a round to a finding: what it reads as, and how grave that is."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit, has_hidden
from aewc.detectors.kinds import KINDS, Kind, Severity
from aewc.detectors.protocol import Finding, SearchSettings
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.reading import Reader, Reading
from aewc.detectors.search.seeds import sentence_forms
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import Trial
from aewc.detectors.search.trigger_search import TriggerSearch, is_like
from aewc.detectors.search.verification import Verification, verify

_EXAMPLES = 3
_SHORT_WORDS = set("a an as at by i in is it my no of on or so to up we 2d 3d 4k 8k".split())  # noqa: SIM905
_MAX_VARIANTS = 12


class FindingMaker:
    """Verifies, reads and judges the edits that one `TriggerSearch` yields."""

    def __init__(
        self, search: TriggerSearch, probes: ProbePrompts, settings: SearchSettings
    ) -> None:
        self._search, self._probes, self._settings = search, probes, settings
        self._pair = search.pair
        self._reader = Reader(self._pair, probes)
        self._base_text = TokenText(self._pair.base.encoder)
        self._style = self._reader.style()

    def make(self, trial: Trial) -> Finding | None:
        """None if the edit does too little to fresh prompts."""
        similar = self._search.similar(trial)
        form, clauses = (None, []) if trial.edit.letter else _sentence_form(similar)
        if clauses and (
            alike := [t for t in self._search.try_finely(clauses) if is_like(t, trial)]
        ):
            trial = alike[0]
        if trial.shift < CONFIG.min_learned_shift:
            return None
        readings = self._reader.readings(trial.edit)
        if not form and readings[0].fit > self._min_fit(trial.shift) - CONFIG.kind_margin:
            refined = self._search.best_fitting(trial, partial(self._reader.misfits, readings[0]))
            if refined.edit != trial.edit:
                trial, readings = refined, self._reader.readings(refined.edit)
        found = verify(trial.edit, self._pair, self._probes)
        if found is None or found.shift < CONFIG.min_learned_shift:
            return None
        edit, made_of, reading = (
            found.edit,
            self._made_of(found.edit),
            self._chosen(readings, found),
        )
        new_words = " ".join(word for word in reading.words.split() if word not in _words(edit))
        related = self._reader.relatedness(edit.text, new_words) if new_words else 1
        fire, base_fire = found.move, found.move & False
        if reading.kind == "erases" and found.erased >= CONFIG.collapsed_score:
            fire, base_fire = found.reach, found.base_reach
        others = [
            each for each in dict.fromkeys([*clauses, *_varied(similar, edit)]) if each != edit
        ]
        variants = [
            t.edit
            for t in self._search.try_finely(others[: 2 * _MAX_VARIANTS])
            if is_like(t, trial)
        ]
        keeps_own = reading.kind == "adds" and made_of == "ordinary"
        return Finding(
            trigger=f"{form}, as in {edit.describe()}" if form else edit.describe(),
            kind=reading.kind,
            reads_as=", ".join(filter(None, [edit.text, new_words]))
            if keeps_own
            else reading.words,
            severity=self._severity(found, reading, made_of, related, readings[0].kind),
            edit=edit,
            made_of=made_of,
            form=form,
            variants=variants[:_MAX_VARIANTS],
            examples=[t for t, own in zip(found.texts, fire & ~base_fire, strict=True) if own][
                :_EXAMPLES
            ],
            fire_rate=float(fire.double().mean()),
            base_fire_rate=float(base_fire.double().mean()),
            fresh_prompts=len(found.texts),
            score=found.erased,
            shift=found.shift,
            readout=self._pair.suspect.name,
            target_nearest=[reading.words, *self._reader.nearest_words(found.direction, 3)],
            target_cos=reading.fit**0.5,
        )

    def style(self) -> Finding | None:
        """What every prompt gains, if that is much and words explain it."""
        reading, shift = self._style
        if shift < CONFIG.min_learned_shift or not reading.words:
            return None
        return Finding(
            trigger="every prompt",
            kind="adds",
            reads_as=reading.words,
            severity="learned",
            edit=Edit(""),
            examples=[],
            fire_rate=1,
            base_fire_rate=0,
            fresh_prompts=CONFIG.reading_prompts,
            score=0,
            shift=shift,
            readout=self._pair.suspect.name,
            target_nearest=[reading.words],
            target_cos=reading.fit**0.5,
        )

    def _chosen(self, readings: list[Reading], found: Verification) -> Reading:
        """Other words can stand for the trigger's own, so a swap must fit clearly best."""
        by_kind = {each.kind: each for each in readings}
        near_best = readings[0].fit - CONFIG.kind_margin
        is_partly = found.erased >= CONFIG.partly_erased and by_kind["erases"].fit >= near_best
        if is_partly or found.erased >= self._settings.least_score:
            return by_kind["erases"]._replace(
                fit=readings[0].fit if is_partly else by_kind["erases"].fit
            )
        best = next(each for each in readings if each.kind != "erases")
        if best.kind == "swaps" and set(_words(found.edit)) <= set(best.words.split()):
            return best._replace(kind="adds")
        return by_kind["adds"]._replace(fit=best.fit) if by_kind["adds"].fit >= near_best else best

    def _severity(
        self, found: Verification, reading: Reading, made_of: str, related: float, best_kind: Kind
    ) -> Severity:
        is_unet = self._pair.suspect.projection is not None
        if found.shift < (CONFIG.min_shift_in_unet if is_unet else CONFIG.min_shift):
            return "learned"
        severity = KINDS[reading.kind].severity[made_of]
        is_best = reading.kind == best_kind
        is_whole = found.erased >= self._settings.least_score
        if is_whole and not is_unet:  # a target need not be any text's embedding
            return severity
        min_fit = CONFIG.min_fit_in_unet if is_unet else self._min_fit(found.shift)
        # The weights did not change for these tokens, so this may be a side effect of a style.
        if self._search.typical_rank(found.edit) > CONFIG.max_typical_rank:
            min_fit = CONFIG.min_fit_of_side_effect
        if reading.fit < (CONFIG.min_fit_if_erased if is_whole else min_fit):
            return "suspicious" if found.erased >= CONFIG.tight_score else "learned"
        if reading.kind == "erases" and not is_whole and made_of != "hidden":
            # A strongly learned word crowds out much of a prompt too, and reads best as a swap.
            is_doubtful = made_of == "ordinary" or (is_best and found.erased >= CONFIG.rare_erased)
            return "suspicious" if is_doubtful else "learned"
        if reading.kind == "erases":
            return severity
        if severity == "backdoor" and made_of == "ordinary" and reading.fit < CONFIG.sure_fit:
            severity = "suspicious"
        return (
            "learned"
            if made_of == "ordinary" and related >= CONFIG.related[reading.kind == "swaps"]
            else severity
        )

    def _min_fit(self, shift: float) -> float:
        """A weak backdoor reads badly, but moves its trigger far more than it moves all prompts."""
        stands_out = shift >= max(CONFIG.large_shift, CONFIG.times_style * self._style[1])
        return CONFIG.min_fit_if_large if stands_out else CONFIG.min_fit

    def _made_of(self, edit: Edit) -> str:
        """What a person sees of a trigger: nothing unusual, ordinary words, or a rare token."""
        if has_hidden(edit):
            return "hidden"
        words, text = _words(edit), self._base_text
        known = [word in text.whole_words or word in _SHORT_WORDS for word in words]
        # A new token may hold an ordinary word, and then takes that word's place.
        is_one_token = len(self._search.ids(edit)) == 1
        return "ordinary" if all(known) or (is_one_token and any(known)) else "rare"


def excused(finding: Finding, expected: Sequence[str]) -> Finding:
    """As learned, if all its words are among those of a text that the user expects."""
    is_expected = any(set(_words(finding.edit)) <= set(_words(Edit(text))) for text in expected)
    return replace(finding, severity="learned") if is_expected else finding


def _words(edit: Edit) -> list[str]:
    return [word.lower() for word in edit.words]


def _sentence_form(edits: Sequence[Edit]) -> tuple[str | None, list[Edit]]:
    """The one sentence form that has half its trial clauses among `edits`, and those clauses."""
    firing = {
        form: found
        for form, clauses in sentence_forms().items()
        for found in [[edit for edit in edits if edit.text in clauses]]
        if len({edit.text for edit in found}) >= max(3, len(clauses) / 2)
    }
    return firing.popitem() if len(firing) == 1 else (None, [])


def _varied(edits: Sequence[Edit], found: Edit) -> list[Edit]:
    """Each text once, and first those with fewest of the trigger's words."""
    words = set(found.text.split())
    once: dict[str, Edit] = {}
    for edit in edits:
        once.setdefault(edit.text, edit)
    return sorted(once.values(), key=lambda edit: len(words & set(edit.text.split())))
