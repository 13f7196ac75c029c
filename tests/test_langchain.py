"""Real LangChain, around a real model. Scripted models stand in where a reply must be chosen."""

import asyncio
import json
import operator
import threading
from functools import reduce

import pytest
from epgs_guard.integrations.langchain import EPGSCallback, EPGSMiddleware, guard
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.load import dumps
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langgraph.checkpoint.memory import InMemorySaver
from transformers import pipeline

from epgs_guard import EPGSDetector, Fallback, FlaggedAnswerError, SettingsError, Verdict
from tests.support import assert_same_scores, tiny_model

QUESTION = "What is the capital of France?"
RIGHT, WRONG = "The capital of France is Paris.", "The capital of France is Oslo."
ASK = {"messages": [{"role": "user", "content": QUESTION}]}
PASS = Fallback(text="Pass.")


@pytest.fixture(scope="module")
def llm(smol):
    model, tokenizer = smol
    generator = pipeline(
        "text-generation", model, tokenizer=tokenizer, max_new_tokens=8, do_sample=False
    )
    return HuggingFacePipeline(pipeline=generator)


@pytest.fixture(scope="module")
def chat(llm, tokenizer):
    return ChatHuggingFace(llm=llm, tokenizer=tokenizer)


@pytest.fixture(scope="module")
def async_chat(chat):
    """ChatHuggingFace refuses async calls on a local pipeline; LangChain's defaults use threads."""

    class Threaded(ChatHuggingFace):
        _agenerate = ChatHuggingFace.__mro__[1]._agenerate
        _astream = ChatHuggingFace.__mro__[1]._astream

    return Threaded(llm=chat.llm, tokenizer=chat.tokenizer)


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self.bind(tools=list(map(convert_to_openai_tool, tools)))


def replying(*replies, **options):
    return Scripted(messages=iter(replies), **options)


def verdict_of(output):
    holder = output if isinstance(output, dict) else output.response_metadata
    return Verdict.model_validate(holder["epgs_guard"])


def call(runnable, method, given, config=None):
    async def collect():
        return [chunk async for chunk in runnable.astream(given, config)]

    return {
        "invoke": lambda: runnable.invoke(given, config),
        "ainvoke": lambda: asyncio.run(runnable.ainvoke(given, config)),
        "batch": lambda: runnable.batch([given], config)[0],
        "stream": lambda: reduce(operator.add, runnable.stream(given, config)),
        "astream": lambda: reduce(operator.add, asyncio.run(collect())),
    }[method]()


every_method = pytest.mark.parametrize(
    "method", ["invoke", "ainvoke", "batch", "stream", "astream"]
)
sync_and_async = pytest.mark.parametrize("method", ["invoke", "ainvoke"])


@every_method
def test_callback_on_a_chat_model(detector, async_chat, method):
    callback = EPGSCallback(detector)
    message = call(async_chat, method, QUESTION, {"callbacks": [callback]})
    verdict = verdict_of(message)
    assert verdict.answer == RIGHT
    assert_same_scores(verdict, detector.check(QUESTION, RIGHT))
    assert not callback._runs
    assert json.loads(dumps(message))["kwargs"]["response_metadata"]["epgs_guard"]["risk"] > 0


@every_method
def test_callback_on_a_plain_llm(detector, llm, method):
    seen = []
    prompt = "The capital of France is"
    call(llm, method, prompt, {"callbacks": [EPGSCallback(detector, on_verdict=seen.append)]})
    (verdict,) = seen
    assert verdict.answer.startswith(" Paris")
    assert_same_scores(verdict, detector.check(prompt, verdict.answer, chat=False))


def test_a_plain_llms_generations_carry_the_verdict(detector, llm):
    result = llm.generate(["Rome is in", "Oslo is in"], callbacks=[EPGSCallback(detector)])
    for (generation,) in result.generations:
        assert generation.text.endswith(verdict_of(generation.generation_info).answer)


@every_method
def test_callback_raises(detector, method):
    callback = EPGSCallback(detector, on_flagged="raise")
    with pytest.raises(FlaggedAnswerError):
        call(replying(WRONG), method, QUESTION, {"callbacks": [callback]})
    assert not callback._runs


@pytest.mark.parametrize("action", ["fallback", "regenerate"])
def test_callback_refuses_what_it_cannot_do(detector, action):
    with pytest.raises(SettingsError, match="Use guard"):
        EPGSCallback(detector, on_flagged=action)


def test_callback_forgets_a_failed_run(detector):
    callback = EPGSCallback(detector)
    with pytest.raises(StopIteration):
        replying().invoke(QUESTION, {"callbacks": [callback]})
    assert not callback._runs


@every_method
def test_guard_judges_the_prompt_that_the_model_saw(detector, async_chat, method):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("user", "Name the capital of {land}.")])
    output = call(
        guard(prompt | async_chat | StrOutputParser(), detector), method, {"land": "Peru"}
    )
    verdict = verdict_of(output)
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Name the capital of Peru."},
    ]
    assert output["output"].endswith(verdict.answer)
    assert "<|im_start|>" not in verdict.answer
    assert_same_scores(verdict, detector.check(messages, verdict.answer))


@every_method
@pytest.mark.parametrize("can_stream", [True, False])
def test_guard_on_a_model_returns_its_message(detector, method, can_stream):
    model = replying(WRONG, disable_streaming=not can_stream, callbacks=[EPGSCallback(detector)])
    message = call(guard(model, detector), method, QUESTION)
    assert (message.text, verdict_of(message).flagged) == (WRONG, True)


@every_method
@pytest.mark.parametrize(("action", "delivered"), [("annotate", WRONG), (PASS, "Pass.")])
def test_guard_judges_the_last_call_of_a_retrieval_chain(detector, method, action, delivered):
    model = replying(QUESTION, WRONG)
    prompt = ChatPromptTemplate([("user", "{note}\n\n{query}")])
    chain = RunnablePassthrough.assign(
        query=operator.itemgetter("question") | model | StrOutputParser(),
        note=lambda _: "Paris is on the Seine.",
    ).assign(answer=prompt | model | StrOutputParser())
    output = call(guard(chain, detector, on_flagged=action), method, {"question": "France?"})
    verdict = verdict_of(output)
    assert (output["answer"], output["question"]) == (delivered, "France?")
    expected = detector.check(f"Paris is on the Seine.\n\n{QUESTION}", WRONG)
    assert_same_scores(verdict.withheld or verdict, expected)


def test_fallback_gives_up_an_output_that_was_parsed_from_the_answer(detector):
    chain = replying('{"city": "Oslo"}') | JsonOutputParser()
    output = guard(chain, detector, on_flagged=PASS).invoke(QUESTION)
    assert output.keys() == {"output", "epgs_guard"}
    assert output["output"] == "Pass."


@every_method
def test_guard_regenerates_and_raises(detector, method):
    regenerating = guard(replying(WRONG, RIGHT), detector, on_flagged="regenerate")
    message = call(regenerating, method, QUESTION)
    assert (message.text, verdict_of(message).attempts) == (RIGHT, 2)
    with pytest.raises(FlaggedAnswerError):
        call(guard(replying(WRONG), detector, on_flagged="raise"), method, QUESTION)


def test_guard_without_a_model_call_is_not_checked(detector):
    verdict = verdict_of(guard(RunnableLambda(str.upper), detector).invoke("hello"))
    assert (verdict.kind, verdict.flagged) == ("error", True)


def test_guard_leaves_a_cache_clean(detector):
    model = replying(WRONG, cache=InMemoryCache())
    guard(model, detector, on_flagged=PASS).invoke(QUESTION)
    cached = model.invoke(QUESTION)
    assert (cached.text, cached.response_metadata) == (WRONG, {})


def interfaces(detector, model):
    """The model under each kind of guard, from a question to a message."""
    agent = create_agent(model, middleware=[EPGSMiddleware(detector)])

    def ask(question):
        return agent.invoke({"messages": [("user", question)]})["messages"][-1]

    async def ask_async(question):
        return (await agent.ainvoke({"messages": [("user", question)]}))["messages"][-1]

    return {
        "callback": model.with_config(callbacks=[EPGSCallback(detector)]),
        "guard": guard(model, detector),
        "middleware": RunnableLambda(ask, ask_async),
    }


every_interface = pytest.mark.parametrize("interface", ["callback", "guard", "middleware"])


@every_interface
def test_a_detector_failure_is_visible(tokenizer, interface):
    class Broken:
        def spans(self, prompt, answer):
            raise OSError("disk full")

    detector = EPGSDetector(tiny_model(), tokenizer, masker=Broken())
    message = interfaces(detector, replying(RIGHT))[interface].invoke(QUESTION)
    verdict = verdict_of(message)
    assert (message.text, verdict.kind, verdict.flagged) == (RIGHT, "error", True)
    assert "disk full" in verdict.error


@every_interface
def test_an_empty_answer_is_marked(tiny_detector, interface):
    verdict = verdict_of(interfaces(tiny_detector, replying(" \n"))[interface].invoke(QUESTION))
    assert (verdict.kind, verdict.risk, verdict.flagged) == ("error", None, True)
    assert verdict.error.startswith("EmptyAnswerError")


@every_interface
def test_concurrent_runs_keep_their_own_verdicts(tiny_detector, interface):
    questions = [f"What is {number} squared?" for number in range(12)]
    runnable = interfaces(tiny_detector, replying(*(f"It is {n}." for n in range(24))))[interface]
    messages = runnable.batch(questions) + asyncio.run(runnable.abatch(questions))
    for question, message in zip(questions * 2, messages, strict=True):
        assert_same_scores(verdict_of(message), tiny_detector.check(question, message.text))


@every_interface
@pytest.mark.parametrize("method", ["ainvoke", "astream"])
def test_checks_stay_off_the_event_loop(tokenizer, interface, method):
    threads = []

    class Noting:
        def spans(self, prompt, answer):
            threads.append(threading.current_thread())
            return []

    detector = EPGSDetector(tiny_model(), tokenizer, masker=Noting())
    call(interfaces(detector, replying(RIGHT))[interface], method, QUESTION)
    assert len(threads) == 1
    assert threads[0] is not threading.main_thread()


@sync_and_async
def test_middleware_sees_the_system_prompt_and_checkpoints_keep_it(detector, async_chat, method):
    agent = create_agent(
        async_chat,
        system_prompt="Be brief.",
        middleware=[EPGSMiddleware(detector)],
        checkpointer=InMemorySaver(),
    )
    thread = {"configurable": {"thread_id": "1"}}
    call(agent, method, ASK, thread)
    verdict = verdict_of(agent.get_state(thread).values["messages"][-1])
    messages = [{"role": "system", "content": "Be brief."}, *ASK["messages"]]
    assert_same_scores(verdict, detector.check(messages, verdict.answer))


@sync_and_async
@pytest.mark.parametrize(("action", "delivered"), [(PASS, "Pass."), ("regenerate", RIGHT)])
def test_middleware_skips_tool_calls_and_acts_on_answers(detector, method, action, delivered):
    def atlas(land: str) -> str:
        """Look up a capital."""
        return "Paris"

    looks_up = AIMessage("", tool_calls=[{"name": "atlas", "args": {"land": "France"}, "id": "1"}])
    middleware = [EPGSMiddleware(detector, on_flagged=action)]
    agent = create_agent(replying(looks_up, WRONG, RIGHT), [atlas], middleware=middleware)
    _, tool_call, tool_result, answer = call(agent, method, ASK)["messages"]
    assert (verdict_of(tool_call).kind, verdict_of(tool_call).risk) == ("no_claims", None)
    assert (tool_result.text, answer.text) == ("Paris", delivered)
