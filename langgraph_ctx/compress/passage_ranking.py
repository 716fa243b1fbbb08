"""Rank the passages of one text by how they bear on a request.

They are scanned and not indexed: there is one query, and an index of 10 MB would take many seconds to build.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence

from langgraph_ctx.compress.sentences import is_menu, sentences, without_markup
from langgraph_ctx.compress.word_forms import Form, folded, word_forms

_SHORTLIST = 600
_MENU_WEIGHT = 0.2  # a menu names every topic and says nothing of any
_SHOWN_WEIGHT = 0.85  # each time that a word is shown, so that every part of a request gets its turn
_LEAST_SCORE = 0.25  # as a share of the best: below it, a match is taken for chance

Worths = dict[Form, float]  # of the forms of one word that the text has, the loosest first
Matched = dict[int, float]  # what each word of the request, by its place, adds to one passage


def most_relevant(passages: Sequence[str], query: str) -> Iterator[int]:
    """The places of the passages that bear on `query`, best first. One that is repeated comes once."""
    words = word_forms(without_markup(query))
    if not words:
        return
    places: dict[str, int] = {}
    for place, passage in enumerate(passages):
        places.setdefault(folded(without_markup(passage)).strip(), place)
    totals: Counter[str] = Counter()
    worths = [_weigh(forms, list(places), totals) for forms in words]
    shortlist = {}
    for text, _ in totals.most_common(_SHORTLIST):
        place = places[text]
        weight = _MENU_WEIGHT if is_menu(passages[place]) else 1.0
        shortlist[place] = {word: worth * weight for word, worth in _read_closely(passages[place], worths).items()}
    yield from _varied(shortlist)


def _weigh(forms: list[Form], texts: list[str], totals: Counter[str]) -> Worths:
    """A form is worth more the fewer texts have it. Adds to each text's total the worth of its closest form."""
    worths: Worths = {}
    closest: dict[str, float] = {}
    loosest = forms[0].letters
    candidates = [text for text in texts if loosest in text]
    for form in forms:
        if holders := list(filter(form.is_in, candidates)):
            worths[form] = form.weight * math.log(1 + len(texts) / len(holders))
            closest.update(dict.fromkeys(holders, worths[form]))
    totals.update(closest)
    return worths


def _read_closely(passage: str, worths: list[Worths]) -> Matched:
    """The words that stand together in the best sentence count twice. That decides where all the words are common."""
    text = without_markup(passage)
    matched = _matched(folded(text), dict(enumerate(worths)))
    present = {word: worths[word] for word in matched}
    by_sentence = [_matched(folded(sentence), present) for sentence in sentences(text)]
    for word, worth in max(by_sentence, key=lambda found: sum(found.values())).items():
        matched[word] += worth
    return matched


def _matched(text: str, worths: dict[int, Worths]) -> Matched:
    matched = {}
    for word, forms in worths.items():
        if closest := next((form for form in reversed(forms) if form.is_in(text)), None):
            matched[word] = forms[closest]
    return matched


def _varied(shortlist: dict[int, Matched]) -> Iterator[int]:
    """The best passage each time, where a word counts for less the more often it has been shown."""
    shown: Counter[int] = Counter()

    def score(place: int) -> float:
        return sum(worth * _SHOWN_WEIGHT ** shown[word] for word, worth in shortlist[place].items())

    least = max(map(score, shortlist), default=0.0) * _LEAST_SCORE
    queue = sorted((-score(place), place) for place in shortlist if score(place) >= least)
    while queue:
        _, place = heapq.heappop(queue)
        # Scores only fall, so one that still leads once it is brought up to date is the best.
        if queue and -score(place) > queue[0][0]:
            heapq.heappush(queue, (-score(place), place))
        else:
            shown.update(shortlist[place].keys())
            yield place
