"""The graphs and the auth that test_served_chat.py serves. A token is its user's name."""

from langchain.agents import create_agent
from langgraph_sdk import Auth

from langgraph_ctx import Compaction, ContextEngineer, Retrieval
from langgraph_ctx.testing import ScriptedModel, tool_call

auth = Auth()


@auth.authenticate
async def authenticate(authorization: str | None) -> dict:
    if not authorization:
        raise Auth.exceptions.HTTPException(status_code=401)
    return {"identity": authorization.removeprefix("Bearer ")}


@auth.on.threads
async def own_threads(ctx, value):
    if ctx.user.identity == "operator":
        return None
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@auth.on.store
async def operators_only(ctx, value):
    if ctx.user.identity == "confined":  # as LangGraph's docs have it: each user gets namespaces of their own
        value["namespace"] = ("confined", *value["namespace"])
        return True
    if ctx.user.identity == "storekeeper":
        return True
    return ctx.user.identity == "operator"


def reply(request):
    """It does what the last message says, and tells what a tool gave, or all that it was sent."""
    last = request.messages[-1]
    order, _, rest = last.text.partition(" ")
    if last.type == "tool":
        return f"The tool said: {last.text}"
    if order == "OPEN":
        return tool_call("ctx_recall", handle=rest)
    if order == "REMEMBER":
        return tool_call("ctx_remember", text=rest)
    return "\n".join(message.text for message in request.messages)[-2_000:] if order == "ECHO" else "Noted."


def served(budget, memory=None, **settings):
    engineer = ContextEngineer(budget, retrieval=Retrieval(embeddings=False, memory=memory), **settings)
    return create_agent(ScriptedModel(reply, keep=0), middleware=[engineer.middleware()])


chat_12000, chat_128000 = served(12_000), served(128_000)
remembering = served(12_000, memory=True)
compacting = served(12_000, memory=True, compaction=Compaction(keep_channel=False))
