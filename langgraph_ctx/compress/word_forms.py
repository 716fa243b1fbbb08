"""Find a request's words in a text that inflects them differently, with no dictionary of any one language.

Most languages change a word at its end. So a word is also sought by its shorter openings, which count for less.
"""

import re
import unicodedata
from dataclasses import dataclass

from langgraph_ctx.search.words import keywords

_MOST_WORDS = 40
_SHORTEST_STEM = 3
_LONGEST_ENDING = 3
_SURE_STEM = 5  # letters: from here on, a match is no accident, even inside a compound
_STEM_WEIGHT = 0.8  # for each letter that is left off
_SHORT_WORD_WEIGHT = 0.5  # most words of three letters or fewer are grammar
_CHARACTER_WEIGHT = 0.3  # one Chinese character, which may be a word or only a part of one

_ACCENTS = re.compile("[\u0300-\u036f]")
_ACCENTED = re.compile("[\u00c0-\u024f\u0386-\u03ce\u0451\u1e00-\u1eff]")
_HAN = re.compile("[\u3400-\u9fff]")
_HIRAGANA = re.compile("[\u3040-\u309f]")
_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_INDIC_WORD = re.compile("[\u0900-\u0963\u0970-\u0dff]+")  # its vowel signs are no letters to `\w`


@dataclass(frozen=True)
class Form:
    """One way to find a word in a folded text."""

    letters: str
    weight: float
    pattern: re.Pattern[str] | None = None  # where the letters alone would match by accident

    def is_in(self, text: str) -> bool:
        return self.letters in text and (self.pattern is None or self.pattern.search(text) is not None)


def folded(text: str) -> str:
    """In lower case and without accents, which inflection moves too: Stadt, Städte."""
    text = text.lower()
    if text.isascii() or not _ACCENTED.search(text):
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", text)))


def word_forms(query: str) -> list[list[Form]]:
    """For each word that says what `query` is about, its forms, the loosest first."""
    words = [*keywords(_INDIC_WORD.sub(" ", query)), *_INDIC_WORD.findall(query), *_HAN.findall(query)]
    found = [forms for word in dict.fromkeys(map(folded, words)) if (forms := _forms(word))]
    if len(found) > _MOST_WORDS:  # a long request states its point at one end or the other
        return found[: _MOST_WORDS // 2] + found[-_MOST_WORDS // 2 :]
    return found


def _forms(word: str) -> list[Form]:
    if _HIRAGANA.search(word):  # the endings and particles of Japanese
        return []
    if _UNSPACED.match(word):
        return [Form(word, 1.0 if len(word) > 1 else _CHARACTER_WEIGHT)]
    if any(map(str.isdigit, word)):
        return [Form(word, 1.0, _opening(word, r"(?!\d)"))]
    if len(word) == 1:
        return []
    if len(word) < _SHORTEST_STEM:
        return [Form(word, _SHORT_WORD_WEIGHT, _opening(word, r"\b"))]
    weight = _SHORT_WORD_WEIGHT if len(word) == _SHORTEST_STEM else 1.0
    lengths = list(range(max(len(word) - _LONGEST_ENDING, _SHORTEST_STEM), len(word) + 1))
    if lengths[0] > _SURE_STEM:  # the first part of a compound
        lengths.insert(0, _SURE_STEM)
    return [_stem(word[:length], weight * _STEM_WEIGHT**cut) for cut, length in enumerate(reversed(lengths))][::-1]


def _stem(letters: str, weight: float) -> Form:
    if len(letters) >= _SURE_STEM:
        return Form(letters, weight)
    # "rent" finds "rental" and not "current"; "cit" finds "city" and not "citation".
    return Form(letters, weight, _opening(letters, rf"(?!\w{{{len(letters)}}})"))


def _opening(letters: str, ending: str) -> re.Pattern[str]:
    # It looks behind only after the letters, since a search for a literal is far faster.
    literal = re.escape(letters)
    return re.compile(rf"{literal}(?<![^\W_]{literal}){ending}")
