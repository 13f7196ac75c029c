"""Chat completions through the official client: written locally, and by an upstream server."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import openai
import pytest

from epgs_guard import EPGSDetector, Verdict
from tests import templates
from tests.serving import MODEL, Turnstile, client_for, metric, post_check, serving, wait_until
from tests.support import TOOLS, assert_same_scores, texts, tiny_model

MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def url(detector):
    with serving(detector, max_new_tokens=600) as url:
        yield url


@pytest.fixture(scope="module")
def front(url, tiny_detector):
    with serving(tiny_detector, upstream=url) as front:
        yield front


def ask(url, **options):
    options = {"model": MODEL, "messages": MESSAGES, "max_tokens": 12} | options
    return client_for(url).chat.completions.create(**options)


def ask_either_way(url, stream, **options):
    """The text, why it ended, and the verdict."""
    reply = ask(url, stream=stream, **options)
    if not stream:
        (choice,) = reply.choices
        return choice.message.content, choice.finish_reason, Verdict(**reply.epgs_guard)
    *earlier, last = chunks = list(reply)
    assert not any(hasattr(chunk, "epgs_guard") for chunk in earlier)
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    return text, last.choices[0].finish_reason, Verdict(**last.epgs_guard)


@pytest.mark.parametrize("stream", [False, True])
def test_a_completion_is_what_generate_gives(url, detector, stream):
    expected = detector.generate(MESSAGES, max_new_tokens=12)
    text, _, verdict = ask_either_way(url, stream, temperature=0, n=1, frequency_penalty=0.0)
    assert text == verdict.answer == expected.answer
    assert_same_scores(verdict, expected)


def test_usage_and_the_reason_for_ending(url, detector):
    cut = ask(url, max_tokens=3)
    assert (cut.choices[0].finish_reason, cut.usage.completion_tokens) == ("length", 3)
    assert cut.usage.total_tokens == detector.count_tokens(MESSAGES) + 3
    *_, usage = ask(url, max_tokens=3, stream=True, stream_options={"include_usage": True})
    assert usage.usage == cut.usage
    brief = [{"role": "user", "content": "Say only the word yes."}]
    assert ask(url, messages=brief, max_tokens=200).choices[0].finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
def test_a_stop_string_is_neither_sent_nor_judged(url, stream):
    text, reason, verdict = ask_either_way(url, stream, stop=[" is Par"])
    assert (text, reason, verdict.answer) == ("The capital of France", "stop", text)


def test_temperature_samples(url):
    assert len({ask(url, temperature=2, max_tokens=4).epgs_guard["answer"] for _ in range(3)}) > 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "option",
    [
        {"n": 2},
        {"logprobs": True},
        {"presence_penalty": 0.5},
        {"seed": 1, "temperature": 1},
        {"response_format": {"type": "json_object"}},
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"max_tokens": 601},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
    ],
)
def test_what_cannot_be_honoured_is_refused(url, option, stream):
    with pytest.raises(openai.BadRequestError):
        ask(url, stream=stream, **option)


def test_models(url, front):
    for server in (url, front):
        assert [model.id for model in client_for(server).models.list()] == [MODEL]
        with pytest.raises(openai.NotFoundError, match=MODEL):
            ask(server, model="gpt-4")


def test_hanging_up_ends_the_generation_even_upstream(url, front):
    story = [{"role": "user", "content": "Write a very long story about a whale."}]
    finished = metric(url, "verdicts_total")
    with ask(front, messages=story, max_tokens=600, stream=True) as stream:
        next(stream)
        assert metric(url, "chats") == metric(front, "chats") == 1
    wait_until(lambda: metric(url, "chats") == metric(front, "chats") == 0)
    assert metric(url, "verdicts_total") == finished
    assert "epgs-guard-stream" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("stream", [False, True])
def test_an_upstreams_answer_gets_the_local_verdict(front, detector, tiny_detector, stream):
    text, _, verdict = ask_either_way(front, stream)
    assert text == detector.generate(MESSAGES, max_new_tokens=12).answer
    assert_same_scores(verdict, tiny_detector.check(MESSAGES, text))


def test_an_answer_that_cannot_be_checked_still_arrives_marked(url, tiny_detector):
    with serving(tiny_detector, upstream=f"{url}/v1/", max_tokens=10) as front:
        text, _, verdict = ask_either_way(front, stream=False)
    assert ("Paris" in text, verdict.kind, verdict.flagged) == (True, "error", True)


def test_an_upstream_that_stalls_and_then_is_gone(tiny_detector, tokenizer):
    turnstile = Turnstile()
    with serving(EPGSDetector(tiny_model(), tokenizer, masker=turnstile), api_key="up") as stalling:
        options = {"upstream": stalling, "chat_timeout": 2, "max_chats": 1}
        with serving(tiny_detector, upstream_key="up", **options) as front:
            stream = ask(front, stream=True)
            with pytest.raises(openai.RateLimitError):
                ask(front)
            with pytest.raises(openai.APIError, match="more than 2 s"):
                list(stream)
            with pytest.raises(openai.InternalServerError, match="504"):
                ask(front)
        turnstile.opened.set()
        with serving(tiny_detector, **options) as keyless:
            with pytest.raises(openai.InternalServerError, match="upstream answered 401"):
                ask(keyless)
    with serving(tiny_detector, **options) as front:
        with pytest.raises(openai.InternalServerError, match=r"502.*ConnectError"):
            ask(front)


@contextmanager
def replying(status, body, headers=()):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("status", "body", "stream", "cause"),
    [
        (500, "", False, "answered 500"),
        (200, "<html>", False, "not in OpenAI's format"),
        (200, '{"choices": []}', False, "not in OpenAI's format"),
        (200, 'data: {"choices": [{"delta": {"content": "Par"}}]}\n\n', True, "broke off"),
        (200, 'data: {"error": {"message": "out of memory"}}\n\n', True, "out of memory"),
    ],
)
def test_a_broken_upstream_never_looks_checked(tiny_detector, status, body, stream, cause):
    with replying(status, body) as upstream, serving(tiny_detector, upstream=upstream) as front:
        with pytest.raises(openai.APIError, match=cause):
            ask_either_way(front, stream)


def test_a_tool_call_passes_through_without_claims(tiny_detector):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    body = json.dumps({"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    with replying(200, body) as upstream, serving(tiny_detector, upstream=upstream) as front:
        reply = ask(front)
    assert reply.choices[0].message.tool_calls[0].function.name == "f"
    assert reply.epgs_guard["kind"] == "no_claims"


def through_the_proxy(detector, deltas, reason="stop", **request):
    """The events that a client gets of an upstream's stream."""
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"finish_reason": reason}]}, {"usage": {"total_tokens": 3}}]
    body = "".join(f"data: {json.dumps(chunk)}\r\n\r\ndata:\n\n: ping\n\n" for chunk in chunks)
    with replying(200, body) as upstream, serving(detector, upstream=upstream) as front:
        request = {"messages": MESSAGES, "stream": True} | request
        reply = httpx.post(f"{front}/v1/chat/completions", json=request, timeout=60)
    *events, done = (event.removeprefix("data: ") for event in reply.text.split("\n\n")[:-1])
    events = list(map(json.loads, events))
    verdict = Verdict(**events[-2].pop("epgs_guard"))
    assert (events, done) == (chunks, "[DONE]")
    return verdict


@pytest.mark.parametrize(
    ("deltas", "reason", "kind", "scored"),
    [
        (
            [{"content": [{"type": "text", "text": "Os"}]}, {"content": "lo"}],
            "stop",
            None,
            ["Oslo"],
        ),
        ([{"content": "Oslo, in Nor"}], "length", None, ["Oslo"]),
        ([{"tool_calls": {"index": 0, "function": {"name": "f"}}}], "tool_calls", "no_claims", []),
        ([{"function_call": {"name": "f"}}], "function_call", "no_claims", []),
        ([{"refusal": "Not "}, {"content": None, "refusal": "this."}], "stop", "abstained", []),
        ([{"content": [{"type": "image_url"}]}], "stop", "error", []),
    ],
)
def test_an_upstreams_stream_arrives_whole(tiny_detector, deltas, reason, kind, scored):
    verdict = through_the_proxy(tiny_detector, deltas, reason)
    assert (texts(verdict), verdict.kind) == (scored, kind or verdict.kind)


@pytest.fixture(scope="module")
def thinking(tokenizer):
    model = tiny_model(vocab_size=49152 + 64)
    return EPGSDetector(model, templates.with_template(tokenizer, "qwen3_5_think"))


@pytest.mark.parametrize("arguments", [{}, {"enable_thinking": False}])
def test_a_requests_tools_and_template_arguments_reach_the_template(thinking, arguments):
    answer = {"content": "Oslo", "reasoning_content": "Not Rome."}
    options = {"tools": TOOLS, "template_arguments": arguments}
    expected = thinking.check(MESSAGES, answer, **options)
    deltas = [{"reasoning_content": "Not "}, {"reasoning_content": "Rome."}, {"content": "Oslo"}]
    proxied = through_the_proxy(thinking, deltas, tools=TOOLS, chat_template_kwargs=arguments)
    assert_same_scores(proxied, expected)
    with serving(thinking) as url:
        item = {"prompt": MESSAGES, "answer": answer}
        own, bare = post_check(url, [item | options, item]).json()["epgs_guard"]
        written = ask(url, max_tokens=2, extra_body={"chat_template_kwargs": arguments})
    assert_same_scores(Verdict(**own), expected)
    assert_same_scores(Verdict(**bare), thinking.check(MESSAGES, answer))
    assert written.usage.prompt_tokens == thinking.count_tokens(
        MESSAGES, template_arguments=arguments
    )


def test_a_client_cannot_bring_its_own_template(tiny_detector):
    arguments = {"chat_template": "{{ 1 }}"}
    verdict = through_the_proxy(
        tiny_detector, [{"content": "Oslo"}], chat_template_kwargs=arguments
    )
    assert (verdict.answer, "cannot set 'chat_template'" in verdict.error) == ("Oslo", True)


@pytest.mark.parametrize("status", [429, 503])
def test_an_upstreams_wait_is_passed_on(tiny_detector, status):
    with replying(status, "", [("Retry-After", "30")]) as upstream:
        with serving(tiny_detector, upstream=upstream) as front:
            with pytest.raises(openai.APIStatusError) as caught:
                ask(front)
    assert caught.value.response.headers["retry-after"] == "30"
