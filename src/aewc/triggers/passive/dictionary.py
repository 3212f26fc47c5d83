"""Word forms, from lemminflect's dictionary. A word that it lacks is not taken for a verb."""

from lemminflect import getAllInflections, getAllLemmas

from aewc.triggers.passive.lexicon import IRREGULAR_PARTICIPLES


def lemma(word: str, tag: str) -> str | None:
    """The verb of which `word` is the `tag` form. The tag tells "saw wood" from "saw a bird"."""
    lemmas = getAllLemmas(word, "VERB").get("VERB", ())
    return next((verb for verb in lemmas if word in _forms(verb, tag)), None)


def past_participle(verb: str) -> str | None:
    forms = _forms(verb, "VBN")
    return next((form for form in forms if form in IRREGULAR_PARTICIPLES), next(iter(forms), None))


def can_be_noun(word: str) -> bool:
    return bool(getAllLemmas(word, "NOUN"))


def _forms(verb: str, tag: str) -> tuple[str, ...]:
    forms = getAllInflections(verb, "VERB")
    # The dictionary leaves out a participle that is the same as the past tense.
    return forms.get(tag) or forms.get("VBD" if tag == "VBN" else "VB", ())
