"""Active to passive, for any prompt. Loads spaCy on first use."""

from collections.abc import Iterator, Sequence
from functools import cache

lazy from spacy.language import Language

from aewc.core.errors import InputError, missing_extra
from aewc.triggers.passive.pattern import passive_spans
from aewc.triggers.protocol import Rewrite
lazy from aewc.triggers.passive.clauses import active_clauses
lazy from aewc.triggers.passive.parsing import parse
lazy from aewc.triggers.passive.wording import passive_of

MODEL = "en_core_web_sm"
_PURPOSE = "Rewriting your own prompts in the passive"
# Far past what an encoder reads. The parser's memory grows with the length.
_LONGEST_PROMPT = 5000

_rewrites: dict[str, Rewrite | None] = {}


def to_passive(prompts: Sequence[str]) -> list[Rewrite | None]:
    """Each prompt with its first suitable clause made passive, or None if it has none."""
    new = [p for p in dict.fromkeys(prompts) if p not in _rewrites and len(p) <= _LONGEST_PROMPT]
    if new:
        _rewrites.update(zip(new, _first_passives(load_parser(), new), strict=True))
    return [_rewrites.get(prompt) for prompt in prompts]


@cache
def load_parser() -> Language:
    try:
        import lemminflect  # noqa: F401
        import spacy
    except ImportError as error:
        raise missing_extra("syntax", _PURPOSE) from error
    try:
        return spacy.load(MODEL, exclude=["ner", "lemmatizer", "senter"])
    except OSError as error:
        raise InputError(
            f"{_PURPOSE} needs spaCy's English model. Run: python -m spacy download {MODEL}"
        ) from error


def _first_passives(parser: Language, prompts: list[str]) -> Iterator[Rewrite | None]:

    for doc in parse(parser, prompts):
        rewrites = filter(None, map(passive_of, active_clauses(doc)))
        yield next(filter(_is_recognised, rewrites), None)


def _is_recognised(rewrite: Rewrite) -> bool:
    """Whether `passive_spans` finds it. If not, it could later be taken for a clean prompt."""
    return any(end == rewrite.end for _, end in passive_spans(rewrite.text))
