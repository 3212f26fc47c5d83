"""Parses prompts, with help where a parser trained on prose goes wrong."""

import re
from collections.abc import Iterable, Iterator

from spacy.language import Language
from spacy.tokens import Doc

from aewc.triggers.passive import dictionary

_SHORT_CLAUSE = re.compile(
    r"(?:^|[,.;:] )(?:an?|the) (?P<subject>(?:[\w-]+ ){1,3}?)(?P<verb>\w+s) (?=(?:an?|the) \w)",
    re.IGNORECASE,
)
_UNMISTAKABLE_VERB = "receives"


def parse(parser: Language, prompts: Iterable[str]) -> Iterator[Doc]:
    typed = [parser.make_doc(prompt) for prompt in prompts]
    parses = parser.pipe(map(_easier_to_parse, typed), batch_size=128)
    for doc, parsed in zip(typed, parses, strict=True):
        annotations = ["TAG", "POS", "HEAD", "DEP"]
        yield doc.from_array(annotations, parsed.to_array(annotations))


def _easier_to_parse(doc: Doc) -> Doc:
    """The same tokens, but for capitals throughout and for verbs that look like plural nouns."""
    text = doc.text
    words = [token.lower_ if text.isupper() else token.text for token in doc]
    # The parser reads "a fox chases a rabbit" as two noun phrases.
    for clause in _SHORT_CLAUSE.finditer(text):
        subject = doc.char_span(*clause.span("subject"), alignment_mode="contract")
        verb = doc.char_span(*clause.span("verb"))
        if not subject or not verb or any(token.is_stop for token in (*subject, *verb)):
            continue
        if dictionary.lemma(verb[0].lower_, "VBZ"):
            words[verb.start] = _UNMISTAKABLE_VERB
    return Doc(doc.vocab, words=words, spaces=[bool(token.whitespace_) for token in doc])
