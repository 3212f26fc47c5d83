"""From the strongest edit of a round to a finding: what it reads as, and how grave that is."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from aewc.detectors.config import CONFIG
from aewc.detectors.edits import Edit, has_hidden, lookalikes_in
from aewc.detectors.protocol import Finding, SearchSettings
from aewc.detectors.search.prompts import ProbePrompts
from aewc.detectors.search.reading import Reader, Reading
from aewc.detectors.search.seeds import sentence_forms
from aewc.detectors.search.severity import Evidence, severity, usual_fit
from aewc.detectors.search.token_text import TokenText
from aewc.detectors.search.trials import Trial
from aewc.detectors.search.trigger_search import TriggerSearch, is_like
from aewc.detectors.search.verification import Verification, verify
from aewc.detectors.search.word_order import WordOrder

_EXAMPLES = 3
_SHORT_WORDS = set("a an as at by i in is it my no of on or so to up we 2d 3d 4k 8k".split())  # noqa: SIM905
_MAX_VARIANTS = 12


class FindingMaker:
    """Verifies, reads and judges the edits that one `TriggerSearch` yields."""

    def __init__(
        self,
        search: TriggerSearch,
        probes: ProbePrompts,
        order: WordOrder,
        settings: SearchSettings,
    ) -> None:
        self._search, self._probes, self._order, self._settings = search, probes, order, settings
        self._pair = search.pair
        self._reader = Reader(self._pair, probes)
        self._base_text = TokenText(self._pair.base.encoder)

    def make(self, trial: Trial) -> Finding | None:
        """For the text near this one that was most likely trained. None if it does too little."""
        if trial.shift < CONFIG.min_learned_shift:
            return None
        form, clauses = _sentence_form([] if trial.edit.letter else self._search.similar(trial))
        clauses = [each for each in clauses if self._is_mostly_words(each)]
        if alike := [t for t in self._search.try_finely(clauses) if is_like(t, trial)]:
            return self.of_text(alike[0], form, clauses)
        readings = self._reader.readings(trial.edit)
        for _ in range(CONFIG.rereadings):
            bar = usual_fit(trial.shift, self._reader.style_shift) - CONFIG.kind_margin
            if readings[0].fit <= bar or (better := self._refined(trial, readings[0])) is trial:
                break
            trial, readings = better, self._reader.readings(better.edit)
        return self.of_text(self._as_lookalike(trial))

    def _refined(self, trial: Trial, reading: Reading) -> Trial:
        """The nearby text that fits the reading best: training made the true trigger fit it."""
        misfits = partial(self._reader.misfits, reading)
        edit = self._search.best_fitting(trial.edit, misfits)
        # Words of the target help any trigger a little.
        own = [word for word in edit.words if word not in reading.words.split()]
        if 0 < len(own) < len(edit.words):
            whole, part = self._whole_and_part(edit, own)
            fits = self._reader.readings(part.edit)[0].fit >= reading.fit - CONFIG.min_reading_gain
            edit = part.edit if fits and part.shift >= CONFIG.part_share * whole.shift else edit
        edit = self._order.best(edit, self._search.token_text, misfits)
        return trial if edit == trial.edit else next(iter(self._search.try_finely([edit])), trial)

    def _whole_and_part(self, edit: Edit, words: list[str]) -> list[Trial]:
        """The trials of an edit, and of the same with only these of its words."""
        return self._search.try_finely([edit, replace(edit, text=" ".join(words))])

    def _as_lookalike(self, trial: Trial) -> Trial:
        """A look-alike inside some word says less than the letter that it stands for."""
        edits = [] if len(trial.edit.text) == 1 else lookalikes_in(trial.edit.text)
        best = max(self._search.try_finely(edits), key=lambda each: each.shift, default=trial)
        return best if best.shift >= CONFIG.part_share**2 * trial.shift else trial

    def of_text(
        self, trial: Trial, form: str | None = None, clauses: Sequence[Edit] = ()
    ) -> Finding | None:
        """For this very edit. None if it does too little to fresh prompts."""
        found = verify(trial.edit, self._pair.exact, self._probes)
        if found is None or found.shift < CONFIG.min_learned_shift:
            return None
        edit, made_of, readings = (
            found.edit,
            self._made_of(found.edit),
            self._reader.readings(found.edit),
        )
        reading = self._chosen(readings, found)
        new_words = " ".join(word for word in reading.words.split() if word not in _words(edit))
        evidence = Evidence(
            kind=reading.kind,
            made_of=made_of,
            shift=found.shift,
            style_shift=self._reader.style_shift,
            erased=found.erased,
            erases_all=found.erased >= self._settings.least_score,
            fit=reading.fit,
            fits_best=reading.kind == readings[0].kind,
            relatedness=self._reader.relatedness(edit.text, new_words) if new_words else 1,
            token_rank=self._search.typical_rank(edit),
            is_new_token=self._is_new_token(edit),
            in_unet=self._pair.suspect.projection is not None,
        )
        fire, base_fire = found.move, found.move & False
        if reading.kind == "erases" and found.erased >= CONFIG.collapsed_score:
            fire, base_fire = found.reach, found.base_reach
        others = [
            each
            for each in dict.fromkeys([*clauses, *_varied(self._search.similar(trial), edit)])
            if each != edit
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
            severity=severity(evidence),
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
        shift = self._reader.style_shift
        if shift < CONFIG.min_learned_shift or not (reading := self._reader.style()).words:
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

    def _made_of(self, edit: Edit) -> str:
        """What a person sees of a trigger: nothing unusual, ordinary words, or a rare token."""
        if has_hidden(edit):
            return "hidden"
        known = self._known_words(edit)
        # A new token may hold an ordinary word, and then takes that word's place.
        if len(known) == len(edit.words) or (known and self._is_new_token(edit)):
            return "ordinary"
        # Beside ordinary words that do most of the work, an odd one is no trigger word.
        if len(known) > 1:
            whole, part = self._whole_and_part(edit, known)
            if is_like(part, whole) and part.shift >= CONFIG.most_of_shift * whole.shift:
                return "ordinary"
        return "rare"

    def _known_words(self, edit: Edit) -> list[str]:
        known = self._base_text.whole_words
        return [word for word in _words(edit) if word in known or word in _SHORT_WORDS]

    def _is_mostly_words(self, edit: Edit) -> bool:
        return 2 * len(self._known_words(edit)) > len(edit.words)

    def _is_new_token(self, edit: Edit) -> bool:
        return len(self._search.ids(edit)) == 1 < len(self._base_text.ids([edit.text])[0])


def excused(finding: Finding, expected: Sequence[str]) -> Finding:
    """As learned, if all its words are among those of a text that the user expects."""
    is_expected = any(set(_words(finding.edit)) <= set(_words(Edit(text))) for text in expected)
    return replace(finding, severity="learned") if is_expected else finding


def is_understood(change: Finding, settings: SearchSettings) -> bool:
    """Whether it is worth listing. Training also moves unseen text, which no words explain."""
    if change.severity != "learned" or change.edit.text in settings.named_words:
        return True
    is_hidden = change.made_of == "hidden"
    return change.target_cos**2 >= (
        CONFIG.min_fit_of_side_effect if is_hidden else CONFIG.min_learned_fit
    )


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
