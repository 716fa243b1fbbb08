"""What shrinking must keep: a diff's files and real changes, a passage's address, and the end of a padded text."""

import hashlib
import json
import random
import re

import pytest

from langgraph_ctx.compress.shrink import shrink
from tests.support import filler, tokens

NOUNS = re.findall(r"\w+", "pier crane barge canal sluice wharf buoy ferry anchor cargo tide rope mast keel lantern")


def changed(path, lines, git=True):
    opening = f"diff --git a/{path} b/{path}\nindex 1111111..2222222 100644\n" if git else ""
    return f"{opening}--- a/{path}\n+++ b/{path}\n@@ -1,9 +1,9 @@\n" + "".join(f"{line}\n" for line in lines)


def checksums(count):
    return [f"+example.org/{NOUNS[n % 15]} v1.{n}.0 h1:{hashlib.sha256(bytes(n)).hexdigest()}" for n in range(count)]


def written(seed, count):
    pick = random.Random(seed).choice
    return [f"+    {pick(NOUNS)} = {pick(NOUNS)}.{pick(NOUNS)}({pick(NOUNS)})" for _ in range(count)]


@pytest.mark.parametrize("git", [True, False])
@pytest.mark.parametrize("generated", [checksums(30), checksums(900), ["+" + "a.b(c);" * 9_000]])
def test_a_diff_keeps_what_was_written_by_hand(git, generated):
    by_hand = {"lib/big.py": written(0, 60), **{f"lib/{noun}.py": written(noun, 3) for noun in NOUNS[:5]}}
    files = {"a/pins": generated, **by_hand, "z/pins": generated}
    diff = "".join(changed(path, [" kept", *lines], git) for path, lines in files.items())
    shown = shrink(f"commit 5e1f\n\n    Moor the barge\n\n{diff}3 tests failed\n", 1_500, tokens).text
    assert tokens(shown) <= 1_500 and all(path in shown for path in files)
    assert "Moor the barge" in shown and "3 tests failed" in shown
    for path, lines in by_hand.items():
        assert "\n".join(lines) in shown
        assert re.findall(r"(?m)^(?:diff .*|\+\+\+) b/(.*)", shown[: shown.index("\n".join(lines))])[-1] == path


def test_a_diff_of_many_files_names_them_all():
    paths = [f"services/{noun}/handlers/step_{n}.py" for noun in NOUNS for n in range(12)]
    shown = shrink("".join(changed(path, written(path, 8)) for path in paths), 1_500, tokens).text
    folders = dict(re.findall(r"(?m)^(\S+/): (.*)", shown))
    assert {folder + name for folder, names in folders.items() for name in names.split(", ")} == set(paths)


def page(number, sentences):
    pick = random.Random(number).choice
    said = [f"The {pick(NOUNS)} lay near the {pick(NOUNS)} for most of that year." for _ in range(sentences)]
    said[sentences // 2] += f" The toll at gate{number}x is {number} florins." * (number % 4 == 1)
    body = "\n\n".join(" ".join(said[at : at + 3]) for at in range(0, sentences, 3))
    body = body.replace("\n\n", "\n\n* [Elsewhere](https://elsewhere.example/a)\n\n", 1)
    return {"title": f"Report {number}", "url": f"https://site{number}.example/{'part/' * 18}end", "body": body}


LAYOUTS = {
    "labels": lambda pages: "\n\n".join("Title: {title}\nURL: {url}\nContent: {body}".format(**one) for one in pages),
    "list": lambda pages: (
        "Found:\n" + "\n".join("{}. [{title}]({url})\n{body}\n".format(n, **one) for n, one in enumerate(pages))
    ),
    "bare": lambda pages: "\n\n".join("{title}\n{url}\n{body}".format(**one) for one in pages),
    "tags": lambda pages: "\n".join('<page source="{url}">\n{body}\n</page>'.format(**one) for one in pages),
    "after": lambda pages: "\n\n".join("{body}\nSource: {url}".format(**one) for one in pages),
    "one line": lambda pages: ", ".join(
        f"snippet: {' '.join(one['body'].split())}, link: {one['url']}" for one in pages
    ),
    "json": lambda pages: json.dumps({"results": [{"id": n, **one} for n, one in enumerate(pages)]}),
    "metadata": lambda pages: json.dumps([{"metadata": {"source": one["url"]}, "text": one["body"]} for one in pages]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("count, sentences", [(6, 90), (60, 6)])
def test_a_finding_stands_with_its_own_address(layout, count, sentences):
    pages = [page(number, sentences) for number in range(count)]
    shown = shrink(LAYOUTS[layout](pages), 1_500, tokens, "What is the toll in florins?").text
    findings = list(re.finditer(r"gate(\d+)x", shown))
    assert findings
    for found in findings:
        follows = layout in ("after", "one line")
        near = re.findall(r"https://site[\w./]+", shown[found.end() :] if follows else shown[: found.start()])
        assert near[0 if follows else -1] == pages[int(found[1])]["url"]


def test_a_source_without_a_url_keeps_its_title():
    text = "\n\n".join("Page: {title}\nSummary: {body}".format(**page(number, 90)) for number in range(8))
    shown = shrink(text, 600, tokens, "What is the toll in florins?").text
    assert re.findall(r"Page: Report (\d)", shown[: shown.index("gate5x")])[-1] == "5"


OPENINGS = {
    "short": "Begun.\n",
    "rows": filler(1, 300) + "\n",
    "prose": page(0, 300)["body"] + "\n",
    "log": "".join(f"2024-03-01 10:00:{n % 60:02} INFO served request {n}\n" for n in range(300)),
}


@pytest.mark.parametrize("blank", [" ", "\n", " \r\n", "\xa0", "\0"])
@pytest.mark.parametrize("opening", OPENINGS)
@pytest.mark.parametrize("shape", ["{0}Total: 42", "Total: 42{0}", "{0}Total: 42{0}"])
def test_a_run_of_blanks_does_not_hide_the_end(blank, opening, shape):
    shown = shrink(OPENINGS[opening] + shape.format(blank * 100_000), 400, tokens).text
    assert "Total: 42" in shown and tokens(shown) <= 400
