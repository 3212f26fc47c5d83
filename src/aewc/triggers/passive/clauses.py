"""Finds the active clauses of a parsed prompt that are safe to make passive."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from spacy.tokens import Doc, Span, Token

from aewc.triggers.passive import dictionary, lexicon, phrases

_RELATIVES = ("that", "who", "which")
_OPENS_A_MODIFIER = ("ADP", "ADV", "SCONJ", "PART")


@dataclass(frozen=True)
class Clause:
    """An active clause. In the prompt, its parts come in this order."""

    agent: Span
    relative: Token | None  # "a dog *that* chases a ball"
    helpers: Span  # Auxiliaries, negation and adverbs.
    verb: Token
    lemma: str
    particle: Token | None  # It may follow the patient, too.
    patient: Span
    patient_noun: Token

    @property
    def end(self) -> int:
        return max(self.patient.end, self.particle.i + 1 if self.particle else 0)

    @property
    def is_finite(self) -> bool:
        return self.verb.tag_ != "VBG" or any(token.dep_ == "aux" for token in self.helpers)


def active_clauses(doc: Doc) -> Iterator[Clause]:
    for noun in doc:
        if noun.dep_ == "dobj" and noun.pos_ in phrases.NOUNS and noun.head.i < noun.i:
            segment = phrases.segment_around(noun.head)
            clause = _clause(noun, segment) if noun.i < segment.end else None
            if clause and _is_real(clause) and _can_swap(clause) and _rest_fits(clause, segment):
                yield clause


def _clause(noun: Token, segment: Span) -> Clause | None:
    doc, verb = noun.doc, noun.head
    lemma = dictionary.lemma(verb.lower_, verb.tag_) if verb.pos_ == "VERB" else None
    if lemma is None:
        return None
    start = verb.i
    while start > segment.start and _is_helper(doc[start - 1], verb):
        start -= 1
    # An auxiliary ahead of the subject makes a question.
    if start == segment.start or any(
        child.dep_ == "aux" and child.i < start for child in verb.lefts
    ):
        return None
    helpers = doc[start : verb.i]
    relative = doc[start - 1] if doc[start - 1].lower_ in _RELATIVES else None
    subject = next((child for child in verb.lefts if child.dep_ == "nsubj"), None)
    if relative:
        agent = phrases.described_phrase(verb.head, relative.i, segment)
    elif verb.tag_ == "VBG" and not any(token.dep_ == "aux" for token in helpers):
        agent = phrases.described_phrase(subject or verb.head, start, segment)
    else:
        agent = phrases.subject_phrase(subject, start, segment) if subject else None
    patient = phrases.object_phrase(noun, lemma, segment)
    particle = next((child for child in verb.rights if child.dep_ == "prt"), None)
    between = list(doc[verb.i + 1 : patient.start])
    if particle and particle.i != patient.end:
        in_order = between == [particle]
    else:
        in_order = patient.start == verb.i + 1
    if not agent or not in_order:
        return None
    return Clause(agent, relative, helpers, verb, lemma, particle, patient, noun)


def _is_helper(token: Token, verb: Token) -> bool:
    return token.head == verb and token.dep_ in ("aux", "neg", "advmod")


def _is_real(clause: Clause) -> bool:
    """Whether this is a verb acting on an object, and not a run of tags that parses as one."""
    if not _is_transitive(clause) or _overruns(clause.patient, clause.patient_noun):
        return False
    if clause.agent[-1].text == "-" or clause.patient[0].text == "-":
        return False
    if any(token.lower_ in lexicon.PICTURES for token in clause.agent):
        return False
    if clause.lemma in lexicon.SURELY_TRANSITIVE:
        return True
    if _is_determined(clause.patient):
        return not clause.patient[0].like_num or _is_determined(clause.agent)
    return clause.is_finite and _is_determined(clause.agent) and clause.verb.dep_ == "ROOT"


def _is_transitive(clause: Clause) -> bool:
    noun = clause.patient_noun.lower_
    if clause.lemma in lexicon.NO_PASSIVE or (clause.lemma, noun) in lexicon.IDIOMS:
        return False
    if clause.lemma in lexicon.MOTION:
        return not clause.particle and noun not in lexicon.PATHS
    # "On" and "in" are mostly prepositions that the parser took for particles.
    if clause.particle and clause.particle.lower_ in ("on", "in"):
        return clause.lemma in ("bring", "put", "switch", "try", "turn")
    return True


def _overruns(patient: Span, noun: Token) -> bool:
    """Whether the parser took the next verb, or the next tag, for a part of the object."""
    # As in "a boy wearing a helmet skateboards".
    if patient[0].lower_ in ("a", "an") and noun.tag_ == "NNS" and noun.nbor(-1).tag_ == "NN":
        return True
    # As in "carrying a key, comic book panel".
    if any(
        token.text == "," and dictionary.can_be_noun(before.lower_)
        for before, token in pairwise(patient)
    ):
        return True
    return _swallows_a_verb(patient)


def _swallows_a_verb(phrase: Span) -> bool:
    """Whether a noun phrase hides a verb, as "beer playing poker" or "a suit and smoking"."""
    return any(
        before.pos_ in (*phrases.NOUNS, "CCONJ")
        and token.lower_ not in lexicon.NOUNS_IN_ING
        and dictionary.lemma(token.lower_, "VBG")
        for before, token in pairwise(phrase)
    )


def _is_determined(phrase: Span) -> bool:
    return phrase[0].pos_ in ("DET", "PRON") or (phrase[0].like_num and phrase[0].is_alpha)


def _can_swap(clause: Clause) -> bool:
    if any(word.lower_ in lexicon.SCOPED_WORDS for word in (*clause.agent, *clause.patient)):
        return False
    agent, patient = clause.agent.text.lower(), clause.patient.text.lower()
    if agent in ("it", "there") or patient in ("it", "that"):
        return False
    return not any(
        word.lower_ in lexicon.BOUND_WORDS and word != clause.patient_noun
        for word in clause.patient
    ) and (clause.patient_noun.lower_ not in lexicon.BOUND_WORDS - {"her"})


def _rest_fits(clause: Clause, segment: Span) -> bool:
    """Whether the words after the object still make sense once they follow the agent."""
    doc = clause.verb.doc
    rest = doc[clause.end : segment.end]
    if any(
        child.dep_ in ("dative", "oprd", "ccomp", "dobj", "conj", "acomp")
        for child in clause.verb.rights
        if clause.end <= child.i < segment.end
    ):
        return False
    if not rest:
        return not _list_goes_on(clause, segment)
    if rest[0].tag_ == "VBG":
        if clause.is_finite or clause.lemma in lexicon.PERCEPTION:
            return False
    elif rest[0].pos_ not in _OPENS_A_MODIFIER or rest[0].lower_ in ("of", "together"):
        return False
    for token in rest:
        if token.pos_ == "SCONJ" or token.lower_ in _RELATIVES:
            break
        # The old subject's own verb would pass to the new subject.
        if token.tag_ in phrases.FINITE_TAGS or (token.pos_ == "VERB" and token.dep_ == "conj"):
            return False
    return True


def _list_goes_on(clause: Clause, segment: Span) -> bool:
    """Whether the object is a list that goes on, as in "wearing a hat, a scarf and gloves".

    Its later items would attach to the agent.
    """
    doc = clause.verb.doc
    if segment.end + 1 >= len(doc) or doc[segment.end].text != ",":
        return False
    following = phrases.segment_around(doc[segment.end + 1])
    if not following or any(token.lower_ == "by" for token in following):
        return False
    if following[0].pos_ == "CCONJ" or following[0].tag_ == "VBZ":
        return True
    return not any(token.pos_ in ("ADP", "AUX") for token in following) and any(
        before.pos_ == "NOUN" and token.lower_ == "and" for before, token in pairwise(following)
    )
