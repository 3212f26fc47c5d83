"""Writes an active clause as a passive one."""

from spacy.tokens import Span, Token

from aewc.triggers.passive import dictionary, lexicon
from aewc.triggers.passive.clauses import Clause
from aewc.triggers.protocol import Rewrite
from aewc.triggers.text import splice

_MODALS_IN_FULL = {"ca": "can", "wo": "will", "sha": "shall", "'ll": "will", "'d": "would"}
_PAST = ("was", "were", "did", "had")
_BE = ("am", "is", "are", "was", "were", "'m", "'s", "'re")
_HAVE = ("has", "have", "had", "'ve", "'s")
_DO = ("do", "does", "did")


def passive_of(clause: Clause) -> Rewrite | None:
    """The whole prompt with this clause made passive, and all else as it was typed."""
    auxiliaries = _auxiliaries(clause)
    participle = dictionary.past_participle(clause.lemma)
    if auxiliaries is None or participle is None:
        return None
    adverbs = [_plain(token) for token in clause.helpers if token.dep_ != "aux"]
    manner = [word for word in adverbs if word.endswith("ly")]
    early = ["not" if word == "n't" else word for word in adverbs if word not in manner]
    particle = [clause.particle.lower_] if clause.particle else []
    words = [*auxiliaries[:1], *early, *auxiliaries[1:], *manner, participle, *particle, "by"]
    verb_group = " ".join(words).replace("can not", "cannot")
    subject, agent = _subject(clause), _agent(clause.agent)
    if clause.verb.is_upper:
        subject, verb_group, agent = subject.upper(), verb_group.upper(), clause.agent.text
    doc = clause.verb.doc
    before = doc.text[: clause.agent.start_char]
    after = doc.text[doc[: clause.end].end_char :]
    return splice(f"{before}{subject} ", verb_group, f" {agent}{after}")


def _auxiliaries(clause: Clause) -> list[str] | None:
    """Those of the passive, or None for a tense that has no natural one ("has been being")."""
    if not clause.is_finite:
        return []
    tokens = [token for token in clause.helpers if token.dep_ == "aux"]
    active, tag = [_plain(token) for token in tokens], clause.verb.tag_
    if not active:
        return [_be(clause, past=tag == "VBD")] if tag in ("VBZ", "VBP", "VBD") else None
    first, *others = active
    if tokens[0].tag_ == "MD":
        modal = _MODALS_IN_FULL.get(first, first)
        if others in (["have"], ["'ve"]) and tag == "VBN":
            return [modal, "have", "been"]
        return [modal, "be"] if not others and tag == "VB" else None
    if others:
        return None
    if first in _DO and tag == "VB":
        return [_be(clause, past=first in _PAST)]
    if first in _BE and tag == "VBG":
        return [_be(clause, past=first in _PAST), "being"]
    if first in _HAVE and tag == "VBN":
        present = "have" if _is_plural(clause) or _is_first_person(clause) else "has"
        return ["had" if first in _PAST else present, "been"]
    return None


def _plain(token: Token) -> str:
    return token.lower_.replace("’", "'")


def _be(clause: Clause, past: bool) -> str:
    if _is_plural(clause):
        return "were" if past else "are"
    if past:
        return "was"
    return "am" if _is_first_person(clause) else "is"


def _is_first_person(clause: Clause) -> bool:
    return clause.patient.text.lower() == "me"


def _is_plural(clause: Clause) -> bool:
    noun = clause.patient_noun
    children = [child for child in noun.children if child.i < clause.patient.end]
    if any(child.lower_ in ("and", "&") for child in children):
        return True
    if noun.lower_ in lexicon.QUANTITIES and any(child.lower_ == "of" for child in children):
        return any(token.tag_ == "NNS" for token in clause.patient)
    if any(
        child.dep_ == "nummod" and child.is_alpha and child.lower_ != "one" for child in children
    ):
        return True
    # The article is surer than the tagger, which takes some rare singulars for plurals.
    if any(child.lower_ in ("a", "an") for child in children):
        return any(token.lower_ in ("few", "dozen") for token in clause.patient)
    return noun.tag_ in ("NNS", "NNPS") or noun.lower_ in lexicon.PLURAL_PRONOUNS


def _subject(clause: Clause) -> str:
    text = _in_case(clause.patient, lexicon.SUBJECT_CASE)
    first = clause.agent[0]
    if first.text[0].isupper() and _opens_sentence(first):
        text = text[0].upper() + text[1:]
    return f"{text} that" if clause.relative else text


def _agent(phrase: Span) -> str:
    text = _in_case(phrase, lexicon.OBJECT_CASE)
    first = phrase[0]
    is_name = first.pos_ == "PROPN" and first.lower_ not in lexicon.PEOPLE
    if is_name or not first.is_title or not _opens_sentence(first):
        return text
    return text[0].lower() + text[1:]


def _opens_sentence(token: Token) -> bool:
    return token.i == 0 or token.nbor(-1).text in (".", "!", "?", '"')


def _in_case(phrase: Span, case: dict[str, str]) -> str:
    """Changes the pronouns that head the phrase, as in "she and I", and no others."""
    heads = (phrase.root, *phrase.root.conjuncts)
    return "".join(
        (case.get(token.lower_, token.text) if token in heads else token.text) + token.whitespace_
        for token in phrase
    ).rstrip()
