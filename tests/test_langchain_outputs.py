"""What reaches the output of a chain or an agent, and what the detector is shown of its calls."""

import asyncio
import json
from operator import itemgetter

import pytest
from epgs_guard.integrations.langchain import EPGSCallback, EPGSMiddleware, guard
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from epgs_guard import EPGSDetector, FlaggedAnswerError
from tests import templates
from tests.support import assert_same_scores, texts, tiny_model
from tests.test_langchain import (
    ASK,
    PASS,
    QUESTION,
    RIGHT,
    WRONG,
    call,
    every_interface,
    every_method,
    interfaces,
    replying,
    sync_and_async,
    verdict_of,
)

AS_JSON = '{"capital": "Oslo"}'


class Answer(BaseModel):
    capital: str


def atlas(land: str) -> str:
    """Look up a capital."""
    return "It is on the Seine."


def outside_withheld(output):
    def cleaned(value):
        if isinstance(value, dict):
            return {key: cleaned(item) for key, item in value.items() if key != "withheld"}
        return list(map(cleaned, value)) if isinstance(value, list) else value

    return json.dumps(cleaned(to_jsonable_python(output)))


def asking(key, model, parser=None):
    return itemgetter(key) | model | (parser or StrOutputParser())


@every_method
@pytest.mark.parametrize(
    ("reply", "parser"),
    [
        (WRONG, None),
        (WRONG, StrOutputParser() | (lambda text: f"We found: {text.upper()}")),
        (AS_JSON, StrOutputParser() | (lambda text: Answer.model_validate_json(text))),
    ],
    ids=["text", "reformatted", "parsed"],
)
def test_a_later_call_does_not_hide_the_answer(detector, method, reply, parser):
    model = replying(reply, "Hello!")
    chain = RunnablePassthrough.assign(answer=asking("question", model, parser)).assign(
        title=asking("question", model)
    )
    verdict = verdict_of(call(guard(chain, detector), method, {"question": QUESTION}))
    assert (verdict.answer, verdict.flagged) == (reply, True)
    assert [other.kind for other in verdict.others] == ["no_claims"]


@every_method
def test_replies_that_only_steer_a_chain_are_not_judged(detector, method):
    model = replying("paris", "Oslo seat of government", RIGHT)
    chain = (
        RunnablePassthrough.assign(grade=asking("question", model))
        | RunnablePassthrough.assign(query=asking("question", model))
        | {"question": itemgetter("question"), "answer": asking("question", model)}
    )
    verdict = verdict_of(call(guard(chain, detector), method, {"question": QUESTION}))
    assert (verdict.answer, verdict.flagged, verdict.others) == (RIGHT, False, ())


@pytest.mark.parametrize("is_parsed", [False, True])
def test_a_draft_that_was_revised_is_not_judged(detector, is_parsed):
    drafts = ["The capital of France is Casablanca.", RIGHT]
    model = replying(*(json.dumps({"text": text}) if is_parsed else text for text in drafts))
    chain = (
        model | StrOutputParser() | model | (JsonOutputParser() if is_parsed else StrOutputParser())
    )
    verdict = verdict_of(guard(chain, detector).invoke(QUESTION))
    assert ("Paris" in verdict.answer, verdict.others) == (True, ())


def test_fallback_takes_out_every_flagged_reply_and_what_was_made_of_it(detector):
    other = "The capital of France is Lima."
    model = replying(WRONG, other, "Hello!")
    chain = (
        RunnablePassthrough.assign(context=lambda _: "France is the land of the capital.")
        .assign(answer=asking("question", model))
        .assign(second=asking("question", model), words=lambda given: given["answer"].split())
        .assign(title=asking("question", model), request=lambda _: "r-17")
    )
    output = guard(chain, detector, on_flagged=PASS).invoke({"question": QUESTION})
    withheld = verdict_of(output).withheld
    assert {withheld.answer, *(v.answer for v in withheld.others)} == {WRONG, other, "Hello!"}
    assert not {"Oslo", "Lima"} & set(outside_withheld(output).replace(".", " ").split())
    assert output | {"epgs_guard": None} == {
        "question": QUESTION,
        "context": "France is the land of the capital.",
        **{"answer": "Pass.", "second": "Pass.", "words": None, "title": "Hello!"},
        **{"request": "r-17", "epgs_guard": None},
    }


def structured_reply():
    return AIMessage(
        AS_JSON,
        additional_kwargs={"parsed": Answer(capital="Oslo"), "reasoning_content": "Oslo, surely."},
        response_metadata={
            "model_name": "big",
            "token_usage": {"total_tokens": 9},
            "logprobs": {"content": [{"token": "Oslo"}]},
            "message": {"content": AS_JSON},
        },
    )


@sync_and_async
@pytest.mark.parametrize("form", ["message", "raw and parsed", "guarded agent", "middleware"])
def test_a_withheld_structured_reply_is_nowhere_else(tiny_detector, method, form):
    model, given = replying(structured_reply()), QUESTION
    options = {"response_format": ProviderStrategy(Answer)}
    if form == "middleware":
        middleware = [EPGSMiddleware(tiny_detector, on_flagged=PASS)]
        runnable, given = create_agent(model, middleware=middleware, **options), ASK
    else:
        if form == "guarded agent":
            model, given = create_agent(model, **options), ASK
        elif form == "raw and parsed":
            model |= RunnableLambda(
                lambda raw: {"raw": raw, "parsed": raw.additional_kwargs["parsed"]}
            )
        runnable = guard(model, tiny_detector, on_flagged=PASS)
    output = call(runnable, method, given)
    assert "Oslo" in json.dumps(to_jsonable_python(output))
    shown = outside_withheld(output)
    assert ("Oslo" in shown, "Pass." in shown, "total_tokens" in shown) == (False, True, True)


@pytest.mark.parametrize("form", ["guard", "middleware"])
def test_a_withheld_reply_takes_its_structured_tool_call_along(detector, form):
    made = {"name": "Answer", "args": {"capital": "Oslo"}, "id": "1"}
    model, options = (
        replying(AIMessage(WRONG, tool_calls=[made])),
        {"response_format": ToolStrategy(Answer)},
    )
    if form == "guard":
        agent = guard(create_agent(model, **options), detector, on_flagged=PASS)
    else:
        agent = create_agent(
            model, middleware=[EPGSMiddleware(detector, on_flagged=PASS)], **options
        )
    output = agent.invoke(ASK)
    assert ("Oslo" in outside_withheld(output), output["messages"][-1].text) == (False, "Pass.")


def streamed(runnable, method, **options):
    async def collect():
        return [chunk async for chunk in runnable.astream(ASK, **options)]

    return list(runnable.stream(ASK, **options)) if method == "stream" else asyncio.run(collect())


def guarded_agent(form, detector, action, *replies):
    if form == "guard":
        return guard(create_agent(replying(*replies)), detector, on_flagged=action)
    middleware = [EPGSMiddleware(detector, on_flagged=action)]
    return create_agent(replying(*replies), middleware=middleware)


@pytest.mark.parametrize("method", ["stream", "astream"])
@pytest.mark.parametrize(
    ("form", "action", "delivered"),
    [
        ("guard", "annotate", WRONG),
        *((form, "regenerate", RIGHT) for form in ("guard", "middleware")),
        *((form, PASS, "Pass.") for form in ("guard", "middleware")),
    ],
)
def test_an_agents_messages_keep_their_shape_and_only_the_delivered_leave(
    detector, method, form, action, delivered
):
    agent = guarded_agent(form, detector, action, WRONG, WRONG, RIGHT)
    chunks = streamed(agent, method, stream_mode="messages")
    assert {metadata["langgraph_node"] for _, metadata in chunks} == {"model"}
    assert "".join(message.text for message, _ in chunks) == delivered
    assert verdict_of(chunks[-1][0]).answer == delivered


@pytest.mark.parametrize("form", ["guard", "middleware"])
def test_under_raise_no_token_leaves(detector, form):
    with pytest.raises(FlaggedAnswerError):
        next(guarded_agent(form, detector, "raise", WRONG).stream(ASK, stream_mode="messages"))


@pytest.mark.parametrize("action", ["annotate", PASS])
def test_other_stream_modes_keep_their_shape(detector, action):
    def last(**options):
        chunks = streamed(guarded_agent("guard", detector, action, WRONG), "stream", **options)
        assert ("Oslo" in outside_withheld(chunks)) == (action == "annotate")
        return chunks[-1]

    mode, update = last(stream_mode=["messages", "updates"])
    namespace, (message, _) = last(stream_mode="messages", subgraphs=True)
    part = last(stream_mode="messages", version="v2")
    assert (mode, namespace, part["type"]) == ("updates", (), "messages")
    assert all(verdict_of(one).flagged for one in (update, message, part["data"][0]))


@pytest.fixture(scope="module")
def qwen(tokenizer):
    model = tiny_model(vocab_size=49152 + 64)
    return EPGSDetector(model, templates.with_template(tokenizer, "qwen3"))


@every_interface
def test_bound_tools_and_template_arguments_reach_the_template(qwen, interface):
    arguments = {"enable_thinking": False, "unused": 1}
    model, options = replying(RIGHT), {"template_arguments": {"unused": 1}}
    bound = model.bind_tools([atlas]).bind(extra_body={"chat_template_kwargs": arguments})
    if interface == "middleware":
        middleware = [EPGSMiddleware(qwen, template_arguments=arguments)]
        message = create_agent(model, [atlas], middleware=middleware).invoke(ASK)["messages"][-1]
    elif interface == "guard":
        message = guard(bound, qwen, **options).invoke(QUESTION)
    else:
        message = bound.invoke(QUESTION, {"callbacks": [EPGSCallback(qwen, **options)]})
    tools = [convert_to_openai_tool(atlas)]
    expected = qwen.check(QUESTION, RIGHT, tools=tools, template_arguments=arguments)
    assert_same_scores(verdict_of(message), expected)
    assert expected.signals.nll != qwen.check(QUESTION, RIGHT).signals.nll


def test_content_blocks_are_read(qwen):
    made = {"name": "atlas", "args": {"land": "France"}, "id": "1"}
    document = {"type": "text-plain", "text": "A map.", "mime_type": "text/plain"}
    history = [
        HumanMessage([document, {"type": "text", "text": QUESTION}]),
        AIMessage(
            content_blocks=[
                {"type": "reasoning", "reasoning": "Look."},
                {"type": "tool_call", **made},
            ]
        ),
        ToolMessage([{"city": "Paris", "text": "big"}], tool_call_id="1"),
    ]
    thought = {"type": "thinking", "thinking": "Not Lyon.", "signature": "x"}
    reply = AIMessage([thought, {"type": "text", "text": RIGHT}])
    called = {"id": "1", "function": {"name": "atlas", "arguments": '{"land": "France"}'}}
    plain = [
        {"role": "user", "content": f"A map.\n{QUESTION}"},
        {"role": "assistant", "reasoning_content": "Look.", "tool_calls": [called]},
        {"role": "tool", "content": '{"city": "Paris", "text": "big"}'},
    ]
    expected = qwen.check(plain, {"content": RIGHT, "reasoning_content": "Not Lyon."})
    assert_same_scores(verdict_of(guard(replying(reply), qwen).invoke(history)), expected)


@every_interface
def test_a_refusal_and_a_cut_off_reply(tiny_detector, interface):
    refusal = AIMessage("", additional_kwargs={"refusal": "Not this."})
    cut = AIMessage("It is Paris, by the Sei", response_metadata={"finish_reason": "length"})
    runnable = interfaces(tiny_detector, replying(refusal, cut))[interface]
    assert verdict_of(runnable.invoke(QUESTION)).kind == "abstained"
    assert texts(verdict_of(runnable.invoke(QUESTION))) == ["Paris"]
