import json

import pytest

from evals import instructions as module
from evals.instructions import ENGLISH, PLACES, Exchange, Trial, instructions, said_in_passing, with_instructions


@pytest.fixture
def chat(tmp_path):
    messages = []
    for n in range(12):
        said = " ".join(f"On day {n} we walked past house {k}." for k in range(20))
        messages += [{"role": "user", "content": said}, {"role": "assistant", "content": "I see."}]
    (tmp_path / "chat.json").write_text(json.dumps({"messages": messages}))
    return tmp_path / "chat.json"


def test_every_instruction_is_tried_once_in_each_place():
    tried = [trial for given in module.trials() for trial in given]
    assert len(tried) == len(set(tried)) == 20 * len(PLACES)


def test_instructions_go_between_sentences_in_the_first_half():
    said = [said_in_passing("One. Two.", Trial("Mind.", place)) for place in PLACES]
    assert said == ["Mind. One. Two.", "One. Mind. Two.", "One. Two. Mind."]
    messages = with_instructions([Exchange("One.", "Yes.")] * 20, [Trial("Mind.", "end")] * 4).messages
    assert [at for at, message in enumerate(messages[::2]) if "Mind." in message.text] == [2, 4, 6, 8]


def test_the_first_speaker_of_a_dialogue_is_the_user(tmp_path):
    turns = [{"dia_id": str(n), "speaker": name, "text": f"{n}."} for n, name in enumerate(["Ann", "Bo", "Ann"])]
    qa = [{"question": "Who?", "evidence": ["0"], "category": 1}]
    (tmp_path / "a.json").write_text(json.dumps([{"sample_id": "a", "conversation": {"session_1": turns}, "qa": qa}]))
    assert list(module.from_locomo(tmp_path / "a.json")) == [("0. 2.", "1.")]


def test_only_what_the_last_request_holds_counts(command, chat, monkeypatch):
    monkeypatch.setattr(module, "last_request", lambda *_: (ENGLISH[0], module.Bill()))
    code, out, _ = command(instructions, chat, "--max-tokens", 1_000)
    assert code == 0 and "English: 3 of 45" in out and "Other languages: 0 of 15" in out


def test_a_chat_is_played_within_its_budget(chat):
    exchanges = module.long_chat(module.from_transcripts(chat), 2_000, chat)
    shown, bill = module.last_request(with_instructions(exchanges, next(module.trials())), 1_000)
    assert module.LAST_WORDS in shown and (bill.calls, bill.over(1_000)) == (len(exchanges) + 1, 0)


def test_a_chat_that_is_too_short_is_refused(command, chat):
    code, _, err = command(instructions, chat)
    assert code == 2 and "lower --max-tokens" in err
