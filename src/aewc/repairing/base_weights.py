"""When a repair can put the base's weights back, because it would lose nothing honest."""

from torch.nn.functional import normalize

from aewc.checkpoints.lora_updates import Factors
from aewc.detectors import Finding
from aewc.detectors.config import CONFIG
from aewc.detectors.edits import has_hidden
from aewc.encoders import Encoder
from aewc.encoders.readouts import cosine_distance, last_state
from aewc.repairing.known_triggers import TargetDirection
from aewc.scanning.results import SearchOutcome

_MIN_LEAK, _MIN_LEAK_COS = 0.006, 0.5
# About as far as unlearning itself moves clean prompts.
_MAX_DRIFT = 0.01
# A word taught with pictures may read as nothing, but it moves prompts or its own row far.
_MAX_UNEXPLAINED_SHIFT, _MAX_ROW_MOVE = 0.1, 0.1
_FEW_ROWS, _TIMES_OTHER_ROWS = 20, 4


def only_leaks(
    suspect: Encoder, base: Encoder, targets: list[TargetDirection], prompts: list[str]
) -> bool:
    """Whether the suspect's change to clean prompts is the backdoor's own.

    A crudely planted backdoor pulls all prompts its way, which would pass for an honest style.
    """
    readout = base.spec.default_readout
    new, old = (each.embed(prompts, readout) for each in (suspect, base))
    leak = normalize((last_state(new) - last_state(old)).mean(0), dim=0)
    along = (float(leak @ each.direction) for each in targets if each.known.readout == readout)
    is_far = bool(cosine_distance(new, old).mean() >= _MIN_LEAK)
    return is_far and max(along, default=0) >= _MIN_LEAK_COS


def holds_nothing_else(
    repaired: Encoder,
    base: Encoder,
    before: SearchOutcome,
    after: SearchOutcome,
    prompts: list[str],
) -> bool:
    """Whether a sure backdoor was all that two scans and clean prompts show of the change.

    The second scan counts since a backdoor can hide a weaker change from the first.
    """
    if before.verdict != "backdoor" or before.doubts or after.doubts:
        return False
    words = {word for each in before.findings for word in each.target_nearest[0].split()}
    others = [
        each
        for each in (*after.changes, *after.detection.unexplained)
        if each.target_cos**2 >= CONFIG.min_fit or each.shift >= _MAX_UNEXPLAINED_SHIFT
        if not has_hidden(each.edit) and not _reads_only_as(each, words)
    ]
    ours, theirs = (each.tokenizer.hf_tokenizer for each in (repaired, base))
    if others or ours.get_vocab() != theirs.get_vocab() or _has_learned_rows(repaired, base):
        return False
    drifts = (
        cosine_distance(repaired.embed(prompts, each), base.embed(prompts, each)).mean()
        for each in base.spec.used_readouts
    )
    return bool(max(drifts) < _MAX_DRIFT)


def _reads_only_as(change: Finding, words: set[str]) -> bool:
    own = change.target_nearest[0].split()
    return bool(own) and words.issuperset(own)


def _has_learned_rows(encoder: Encoder, base: Encoder) -> bool:
    """Whether a few rows moved far. Planting moves those of all its prompts' words alike."""
    count = len(base.tokenizer.hf_tokenizer)
    new, old = (each.token_table.weight[:count] for each in (encoder, base))
    moves = (new - old).norm(dim=1).topk(min(count, _FEW_ROWS)).values
    usual = max(_MAX_ROW_MOVE * old.norm(dim=1).median(), _TIMES_OTHER_ROWS * moves[-1])
    return bool(moves[0] > usual)


def taken_back(suspect: Encoder, base: Encoder, *, with_tokens: bool) -> Encoder:
    """With the base's weights or, if it has a LoRA, with one that changes nothing."""
    if suspect.lora:
        blank = {name: Factors(down, 0 * up) for name, (down, up) in suspect.lora.items()}
        return suspect.without_lora().with_lora(blank)
    weights = dict(base.trainable())
    if not with_tokens or suspect.token_table.weight.shape != base.token_table.weight.shape:
        del weights[base.token_table_name]
    return suspect.with_weights(weights)
