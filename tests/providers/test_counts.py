"""What is counted and priced, and which errors are an overflow."""

import base64
import io
import json
import time

import httpx
import pypdf
import pytest
from botocore.exceptions import ClientError
from langchain_core.messages import AIMessage, FunctionMessage, HumanMessage

from langgraph_ctx.messages.tokens import TokenCounter
from langgraph_ctx.providers.overflow import Overflow, overflow_of
from langgraph_ctx.providers.prices import Prices, Rates, Tokens
from langgraph_ctx.providers.usage import reported_usage
from langgraph_ctx.testing import ScriptedModel
from tests.providers.agents import Agent, picture
from tests.support import filler, tokens

TEXT = "https://example.com/video\n" + filler("report", 600)
ENCODED = base64.b64encode(TEXT.encode()).decode()
DOCUMENTS = [
    {"type": "document", "title": "A video call", "source": {"type": "text", "media_type": "text/plain", "data": TEXT}},
    {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": TEXT}]}},
    {"type": "file", "mime_type": "text/csv", "base64": ENCODED},
    {"type": "file", "file": {"filename": "a.txt", "file_data": f"data:text/plain;base64,{ENCODED}"}},
    {"document": {"format": "txt", "name": "a", "source": {"bytes": TEXT.encode()}}},
]


def counted(*blocks):
    return TokenCounter().message(HumanMessage(list(blocks)))


@pytest.mark.parametrize("block", DOCUMENTS)
def test_a_text_document_counts_as_its_text_and_is_shortened_as_text(tmp_path, block):
    assert counted(block) == pytest.approx(tokens(TEXT), rel=0.01)
    model = ScriptedModel(default="Read.")
    Agent(tmp_path, model, max_tokens=4_000).say(HumanMessage([{"type": "text", "text": "Read this."}, block]))
    shown = model.requests[0].messages[-1].content
    assert isinstance(shown, str) and "Read this." in shown and 1_000 < tokens(shown) < 4_000


def test_a_legacy_function_call_holds_the_budget(tmp_path):
    call = AIMessage("", additional_kwargs={"function_call": {"name": "save", "arguments": json.dumps({"text": TEXT})}})
    model = ScriptedModel(default="Saved.")
    Agent(tmp_path, model, max_tokens=4_000).say(["Save it.", call, FunctionMessage("ok", name="save")])
    assert tokens(str([(one.content, one.additional_kwargs) for one in model.requests[0].messages])) < 4_000


def test_openrouters_reasoning_counts_once():
    details = [{"type": "reasoning.text", "text": TEXT}]
    for extras in ({"reasoning_details": details}, {"reasoning_details": details, "reasoning_content": TEXT}):
        assert TokenCounter().message(AIMessage("Yes.", additional_kwargs=extras)) == pytest.approx(
            tokens(TEXT), rel=0.1
        )


@pytest.mark.parametrize(
    ("name", "price"), [("claude-sonnet-5-5", 2_691), ("claude-opus-4-7", 2_691), ("claude-sonnet-4-20250514", 1_600)]
)
def test_a_large_image_costs_what_that_claude_asks(tmp_path, server, name, price):
    agent = Agent(tmp_path, server.anthropic(name), max_tokens=50_000)
    agent.say(HumanMessage([picture(1_920, 1_080)]))
    assert agent.records()[0].sections["newest"] == price + 4


def test_a_pdf_counts_by_its_pages_and_an_image_by_its_size_in_any_layout():
    writer, file = pypdf.PdfWriter(), io.BytesIO()
    for _ in range(7):
        writer.add_blank_page(612, 792)
    writer.write(file)
    pdf = file.getvalue().replace(b"/Type /Page\n", b"/Type /P#61ge\n")  # it says the same, but not to a search
    assert counted({"type": "media", "mime_type": "application/pdf", "data": pdf}) == 7 * 2_500 + 4
    assert counted({"type": "media", "mime_type": "application/pdf", "data": b"%PDF damaged"}) == 2_504
    image = picture(500, 500, noisy=True)
    assert (
        counted({"image": {"format": "png", "source": {"bytes": base64.b64decode(image["base64"])}}})
        == counted(image)
        == 328
    )


@pytest.mark.parametrize(
    "fields",
    [
        {"content": [{"type": "web_search_call", "id": "ws_1"}, {"type": "text", "text": "Found."}]},
        {"content": "Found.", "additional_kwargs": {"tool_outputs": [{"type": "file_search_call"}]}},
        {"content": "Found.", "response_metadata": {"grounding_metadata": {"web_search_queries": ["stock"]}}},
    ],
)
def test_a_hosted_search_teaches_nothing_about_the_providers_count(tmp_path, fields):
    reply = AIMessage(**fields, usage_metadata={"input_tokens": 30_000, "output_tokens": 5, "total_tokens": 30_005})
    agent = Agent(tmp_path, ScriptedModel([reply], default="Done."), max_tokens=8_000)
    agent.say(filler(1, 140))
    agent.say(filler(2, 140))
    assert not agent.records()[-1].boundary and not agent.noted("shrunk")


def refusal(words, status=400):
    request = httpx.Request("POST", "http://127.0.0.1")
    return httpx.HTTPStatusError(words, request=request, response=httpx.Response(status, request=request))


@pytest.mark.parametrize(
    ("words", "sent", "limit"),
    [
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens.", 140_000, 131_072),
        (
            "Unable to submit request because the input token count is 9000 but model only supports up to 8192.",
            9_000,
            8_192,
        ),
        ("The input (9000 tokens) is longer than the model's context length (8192 tokens).", 9_000, 8_192),
        ("Invalid request: Your request exceeded model token limit: 262144 (requested: 270000)", 270_000, 262_144),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 40_000, 32_768),
        ("Input validation error: the conversation is too long", 0, 0),
        ("Range of input length should be [1, 30720]", 0, 0),
        ("too many images and documents: 101 + 0 > 100", 0, 0),
    ],
)
def test_an_overflow_is_known_by_its_kind(words, sent, limit):
    assert overflow_of(refusal(words)) == Overflow(sent, limit)


def test_a_413_is_an_overflow_whatever_it_says():
    boto = ClientError({"Error": {}, "ResponseMetadata": {"HTTPStatusCode": 413}}, "Converse")
    assert overflow_of(refusal("", 413)) == overflow_of(boto) == Overflow()


@pytest.mark.parametrize(
    "error",
    [
        refusal("Request too large for the model's tokens limit", 429),
        refusal("This request would exceed your rate limit of 80,000 input tokens per minute"),
        refusal("max_tokens: 99999 > 64000, which is the maximum allowed number of output tokens for this model"),
        refusal("temperature must not be greater than 2"),
        refusal("max_tokens exceeds the maximum of 8192 output tokens"),
        refusal("{'error': {'message': 'Image is too large', 'type': 'invalid_request_error'}}"),
        refusal("{'error': {'message': 'max_tokens is too large: 50000. This model supports at most 16384 tokens'}}"),
        refusal("The maximum tokens you requested exceeds the model limit of 4096"),
        ValueError("input exceeds the maximum allowed size"),
        RuntimeError("context deadline exceeded"),
        RecursionError("maximum recursion depth exceeded"),
    ],
)
def test_other_limits_are_no_overflow(error):
    assert overflow_of(error) is None


def test_a_write_for_an_hour_costs_twice_the_input():
    details = {"ephemeral_1h_input_tokens": 100_000, "cache_creation": 0}
    usage = {"input_tokens": 100_000, "output_tokens": 0, "total_tokens": 100_000, "input_token_details": details}
    used = Tokens(**reported_usage(AIMessage("", usage_metadata=usage)))
    for prices in (Prices(), Prices(Rates.parse("3,15,0.3,3.75"))):
        assert prices.cost(used, "claude-sonnet-4-5", time.time()) == pytest.approx(0.6)
