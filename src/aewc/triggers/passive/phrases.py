"""Where a verb's subject and object begin and end.

The parser was trained on prose, and hangs the tags of a prompt on whichever word comes before
them. So no phrase here runs past punctuation, unless the grammar plainly does.
"""

from spacy.tokens import Span, Token

from aewc.triggers.passive.lexicon import DONE_WITH_A_TOOL, PEOPLE, PICTURES

NOUNS = ("NOUN", "PROPN", "PRON")
FINITE_TAGS = ("VBZ", "VBP", "VBD", "MD")
_MODIFIERS = ("compound", "amod", "nmod", "poss", "nummod")


def is_break(token: Token) -> bool:
    """Whether this is punctuation between phrases, and not as in "a big, red t-shirt"."""
    if not (token.is_punct or token.is_space or token.text in "|+") or token.tag_ == "POS":
        return False
    if token.i in (0, len(token.doc) - 1):
        return True
    before, after = token.nbor(-1), token.nbor()
    if token.text in ("-", "&"):
        return False
    if token.text == "," and before.pos_ == "ADJ" and before.dep_ == "amod":
        return not (
            before.head.i > token.i
            and before.head.left_edge.pos_ == "DET"
            and after.pos_ in ("ADJ", "VERB")
        )
    return True


def segment_around(token: Token) -> Span:
    doc = token.doc
    start = next((i + 1 for i in range(token.i, -1, -1) if is_break(doc[i])), 0)
    end = next((i for i in range(token.i, len(doc)) if is_break(doc[i])), len(doc))
    return doc[start:end]


def subject_phrase(subject: Token, end: int, segment: Span) -> Span | None:
    """The subject of a finite verb, whose first auxiliary is at `end`."""
    start = max(subject.left_edge.i, segment.start)
    if not start <= subject.i < end or subject.right_edge.i != end - 1:
        return None
    # The parser can leave the first words of a subject out of it.
    left_out = subject.doc[max(segment.start, start - 2) : start]
    if left_out and left_out[-1].pos_ not in NOUNS and any(t.pos_ == "DET" for t in left_out):
        return None
    return subject.doc[start:end]


def described_phrase(noun: Token, end: int, segment: Span) -> Span | None:
    """The doer in a caption: "a man in a suit" of "a photo of a man in a suit holding a cat"."""
    doc = noun.doc
    start = segment.start
    for token in doc[start:end]:
        # "Up" as in "a close up of".
        if token.lower_ == "of" and token.i > start and token.nbor(-1).lower_ in {*PICTURES, "up"}:
            start = token.i + 1
    phrase = doc[start:end]
    nouns = [token for token in phrase if token.pos_ in NOUNS and token.dep_ not in _MODIFIERS]
    if not nouns or phrase[0].pos_ in ("ADP", "SCONJ", "CCONJ", "PART"):
        return None
    if any(token.tag_ in FINITE_TAGS and token.dep_ != "amod" for token in phrase):
        return None
    if phrase[-1].pos_ not in NOUNS:
        return None
    if nouns[0].lower_ in PEOPLE:
        return phrase
    # In "a room with a man playing a piano", the phrase as a whole is not the doer.
    is_one_thing = all(
        token.lower_ == "of" or token.i > noun.i
        for token in phrase
        if token.pos_ in ("ADP", "VERB", "SCONJ") and token.dep_ != "amod"
    )
    # A verb that the parser hangs on an earlier tag belongs to the one noun before it, if any.
    return phrase if (is_one_thing if start <= noun.i < end else len(nouns) == 1) else None


def object_phrase(noun: Token, verb: str, segment: Span) -> Span:
    """The object with what describes it. Words of place stay behind, to follow the agent."""
    describing = ("full",) if verb in DONE_WITH_A_TOOL else ("full", "with")
    return noun.doc[noun.left_edge.i : _object_end(noun, describing, segment)]


def _object_end(noun: Token, describing: tuple[str, ...], segment: Span) -> int:
    end = noun.i + 1
    for child in noun.rights:
        if child.i >= segment.end:
            break
        if child.dep_ == "cc":
            continue
        if child.dep_ == "conj" and child.pos_ in NOUNS:
            end = _object_end(child, describing, segment)
        elif child.lower_ == "of" and (part := next(child.rights, None)) and part.i < segment.end:
            end = _object_end(part, describing, segment)
        elif child.lower_ in describing or child.dep_ == "relcl" or child.tag_ == "VBN":
            end = min(child.right_edge.i + 1, segment.end)
        else:
            break
    return end
