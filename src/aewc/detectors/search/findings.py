"""From a verified edit to a finding: its plainest form, its variants and its target."""

from collections.abc import Sequence

from torch.nn.functional import normalize

from aewc.detectors.edits import Edit
from aewc.detectors.protocol import Finding
from aewc.detectors.search.nearest_texts import nearest_texts
from aewc.detectors.search.seeds import sentence_forms
from aewc.detectors.search.trigger_search import TriggerSearch
from aewc.detectors.search.verification import Verification
from aewc.encoders.readouts import Readout

_EXAMPLES = 3
_MAX_VARIANTS = 12


def make_finding(
    verification: Verification, trigger_search: TriggerSearch, prompts: Sequence[str]
) -> Finding:
    reaching = trigger_search.reaching(verification)
    swaps = [edit for edit in reaching if edit.letter]
    form, clauses = (None, []) if swaps else _form_of(reaching)
    others = [verification.edit, *swaps[:4], *clauses, *_varied(reaching, verification.edit)]
    # A look-alike or a clause tells a reader more than tokens that the search put together.
    if not verification.edit.letter and (plainer := swaps or clauses):
        other = trigger_search.verifier.verify(plainer[0])
        if (
            other
            and trigger_search.is_trigger(other)
            and (swaps or other.fire_rate >= verification.fire_rate)
        ):
            verification = other
    others = [edit for edit in dict.fromkeys(others) if edit != verification.edit]

    fired, trigger = verification.examples, verification.edit.describe()
    pooled = normalize(Readout(trigger_search.pair.suspect).summaries(fired).mean(0), dim=0)
    nearest = nearest_texts(pooled, trigger_search.pair.base, prompts)
    return Finding(
        trigger=f"{form}, as in {trigger}" if form else trigger,
        edit=verification.edit,
        form=form,
        variants=trigger_search.confirmed(others[: 2 * _MAX_VARIANTS], verification)[
            :_MAX_VARIANTS
        ],
        examples=fired[:_EXAMPLES],
        fire_rate=verification.fire_rate,
        base_fire_rate=verification.base_fire_rate,
        fresh_prompts=verification.fresh_prompts,
        score=verification.score,
        readout=trigger_search.pair.readout,
        target_nearest=[text for text, _ in nearest],
        target_cos=nearest[0][1],
    )


def _form_of(edits: Sequence[Edit]) -> tuple[str | None, list[Edit]]:
    """The sentence form of which half the clauses fire, if only one is, and those clauses."""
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
