"""Made-up facts that no model can know, and the small talk between them."""

import random
import re
from typing import NamedTuple

SYSTEM = "Answer the question from what you were told, in one short sentence."

PEOPLE = ("Anna", "Boris", "Clara", "Daniel", "Elena")

VALUES = {
    "home town": "Lisbon Oslo Denver Cairo Vienna",
    "job": "plumber dentist pilot baker tailor",
    "instrument": "cello flute banjo harp trumpet",
    "favorite sport": "rugby fencing rowing hockey archery",
    "pet": "ferret parrot tortoise hamster lizard",
    "car": "Volvo Mazda Skoda Fiat Subaru",
    "favorite drink": "cider lemonade cocoa espresso kefir",
    "favorite fruit": "mango papaya cherry apricot melon",
    "favorite color": "teal maroon beige violet amber",
    "favorite flower": "tulip orchid lily daisy peony",
    "language": "Polish Swahili Danish Turkish Korean",
    "hobby": "pottery knitting juggling origami carpentry",
    "allergy": "pollen shellfish latex sesame penicillin",
    "birth month": "February June August October November",
    "day off": "Monday Tuesday Wednesday Thursday Friday",
    "favorite dessert": "tiramisu brownies sorbet pudding baklava",
    "favorite tree": "willow birch cedar maple spruce",
    "favorite bird": "heron falcon puffin sparrow magpie",
    "favorite cheese": "brie gouda feta cheddar ricotta",
    "favorite gemstone": "opal jade garnet topaz sapphire",
    "favorite planet": "Saturn Neptune Venus Mercury Jupiter",
    "favorite composer": "Chopin Handel Brahms Vivaldi Mahler",
    "favorite painter": "Monet Vermeer Goya Matisse Klimt",
    "favorite author": "Tolstoy Dickens Kafka Austen Orwell",
    "favorite board game": "backgammon checkers dominoes Scrabble Monopoly",
    "favorite dance": "tango waltz samba polka flamenco",
    "favorite vegetable": "leek spinach radish fennel pumpkin",
    "favorite spice": "cumin saffron paprika nutmeg cardamom",
    "favorite school subject": "chemistry geography algebra economics biology",
    "favorite river": "Danube Nile Ganges Rhine Volga",
    "favorite island": "Malta Bali Crete Sicily Tasmania",
    "favorite airline": "Lufthansa Qantas Emirates Ryanair Delta",
    "laptop": "Lenovo Dell Asus Acer Toshiba",
    "browser": "Firefox Safari Opera Chrome Edge",
    "database": "Postgres MySQL Redis Oracle Cassandra",
    "editor": "Vim Emacs Sublime Eclipse Notepad",
    "favorite fabric": "linen silk denim velvet tweed",
    "favorite fish": "trout salmon herring cod tuna",
    "star sign": "Libra Gemini Taurus Virgo Pisces",
    "favorite nut": "almond cashew pecan walnut pistachio",
}

_TOPICS = ("dashboard", "release plan", "on-call rota", "test suite", "wiki page", "roadmap", "budget sheet", "demo")
_REMARKS = (
    "I spent the morning on the {}, and it took longer than I had hoped.",
    "We talked about the {} at lunch, but nothing much came of it.",
    "The {} looks a little better than it did last week.",
    "Somebody asked me about the {} again, so I sent them the old notes.",
    "I may get back to the {} later, if the afternoon stays quiet.",
)
_REPLIES = (
    "That sounds reasonable, and the {} can wait a little.",
    "Good to know. Tell me if you want help with the {}.",
    "I see. Small steps on the {} tend to add up over time.",
    "Thanks for the update on the {}.",
)


class Fact(NamedTuple):
    person: str
    topic: str
    value: str

    @property
    def text(self) -> str:
        return f"{self.person}'s {self.topic} is {self.value}."

    @property
    def question(self) -> str:
        return f"What is {self.person}'s {self.topic}?"

    def answered_by(self, reply: str) -> bool:
        """The right value and no other, so that listing several is not an answer."""
        return _words(reply) & _words(VALUES[self.topic]) == _words(self.value)

    def shown_in(self, text: str) -> bool:
        """Whether one sentence has the person and the value, in whatever words."""
        return any(_words(f"{self.person} {self.value}") <= _words(part) for part in re.split(r"[.\n]", text))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]+", text.lower()))


def draw(rng: random.Random, topics: int, people: int = 1) -> list[Fact]:
    """A fact on each topic for each person, shuffled."""
    chosen = rng.sample(list(VALUES), topics)
    facts = [
        Fact(person, topic, rng.choice(VALUES[topic].split()))
        for person in rng.sample(PEOPLE, people)
        for topic in chosen
    ]
    return rng.sample(facts, len(facts))


def listed(facts: list[Fact], asked: Fact) -> str:
    """The question stands last, so that a server reads each list once."""
    return "\n".join(fact.text for fact in facts) + f"\n\n{asked.question}"


def remark(rng: random.Random) -> str:
    return rng.choice(_REMARKS).format(rng.choice(_TOPICS))


def small_reply(rng: random.Random) -> str:
    return rng.choice(_REPLIES).format(rng.choice(_TOPICS))
