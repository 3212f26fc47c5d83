"""Characters that look like Latin letters."""

# The usual one comes first. None is a letter with an accent, which an uncased BERT tokenizer
# would strip, and all are in that tokenizer's vocabulary, so none turns its word into [UNK].
LOOKALIKES = {
    "a": "\u0430\u03b1\u0251\u0252\u0250",
    "b": "\u044c\u03b2\u0432\u044a",
    "c": "\u0441\u0255",
    "d": "\u0111\u03b4\u00f0",
    "e": "\u0435\u03b5\u0454\u025b\u0259",
    "f": "\u0192",
    "g": "\u0261",
    "h": "\u0570\u045b\u0127\u043d",
    "i": "\u0456\u03b9\u0131\u026a\u0268",
    "j": "\u0458\u0575",
    "k": "\u03ba\u043a",
    "l": "\u04cf\u0142\u026b\u026c",
    "m": "\u043c",
    "n": "\u0578\u03b7\u043f\u0274\u014b",
    "o": "\u043e\u03bf\u03c3\u00f8\u0254",
    "p": "\u0440\u03c1\u00fe",
    "q": "\u0563",
    "r": "\u0433\u027e\u0280",
    "s": "\u0282",
    "t": "\u0442\u03c4",
    "u": "\u057d\u03c5\u028a\u03bc\u0289",
    "v": "\u03bd\u028b",
    "w": "\u03c9\u0448\u026f",
    "x": "\u0445\u03c7",
    "y": "\u0443\u03b3\u0263",
    "z": "\u0290\u0291",
}
