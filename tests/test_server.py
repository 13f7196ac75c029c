"""`/v1/check`, limits, access and the life of the process."""

import json
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from epgs_guard.integrations.server import Listener, ServerSettings

from epgs_guard import EPGSDetector, SettingsError, Verdict
from tests.serving import Turnstile, answers, client_for, metric, post_check, serving, wait_until
from tests.support import JAWS, PAIRS, PROGRAM, assert_same_scores, tiny_model

ITEM = {"prompt": JAWS[0], "answer": JAWS[1]}


@pytest.fixture(scope="module")
def url(tiny_detector):
    with serving(tiny_detector, max_tokens=200, max_body_bytes=50_000, max_queue=64) as url:
        yield url


@pytest.fixture
def turnstile():
    turnstile = Turnstile()
    yield turnstile
    turnstile.opened.set()


@pytest.fixture
def held_detector(turnstile, tokenizer):
    return EPGSDetector(tiny_model(), tokenizer, masker=turnstile)


def test_one_item_gets_the_librarys_verdict(url, tiny_detector):
    verdict = Verdict(**post_check(url, ITEM).json()["epgs_guard"])
    assert_same_scores(verdict, tiny_detector.check(*JAWS))


def test_a_bad_item_does_not_sink_the_others(url, tiny_detector):
    items = [
        ITEM,
        ITEM | {"answer": ""},
        ITEM | {"prompt": "word " * 500},
        ITEM | {"prompt": 7},
        ITEM | {"chat": False},
    ]
    first, *bad, raw = (
        Verdict(**v) for v in post_check(url, {"items": items}).json()["epgs_guard"]
    )
    assert [(v.kind, v.flagged, v.error.partition(":")[0]) for v in bad] == [
        ("error", True, name)
        for name in ("EmptyAnswerError", "InputTooLongError", "InputTypeError")
    ]
    assert_same_scores(first, tiny_detector.check(*JAWS))
    assert_same_scores(raw, tiny_detector.check(*JAWS, chat=False))


def test_concurrent_clients_each_get_their_own_verdict_from_shared_batches(url, tiny_detector):
    pairs = [(prompt, f"{answer} {n}") for n in range(8) for prompt, answer in PAIRS]
    before = metric(url, "batch_size_count")
    with httpx.Client(base_url=url, timeout=60) as client, ThreadPoolExecutor(32) as pool:
        bodies = [{"prompt": prompt, "answer": answer} for prompt, answer in pairs]
        replies = list(pool.map(lambda body: client.post("/v1/check", json=body), bodies))
    assert metric(url, "batch_size_count") - before < len(pairs)
    for pair, reply in zip(pairs, replies, strict=True):
        assert_same_scores(Verdict(**reply.json()["epgs_guard"]), tiny_detector.check(*pair))


@pytest.mark.parametrize(
    ("content", "status", "code"),
    [
        ("{", 400, "invalid_json"),
        ('{"prompt": "a", "answer": "\\ud800"}', 400, "invalid_json"),
        ("7", 400, "invalid_value"),
        ({"prompt": "Who?"}, 400, "invalid_value"),
        (ITEM | {"prompt": []}, 400, "invalid_value"),
        (ITEM | {"threshold": 0.5}, 400, "unsupported_parameter"),
        (ITEM | {"prompt": "word " * 500}, 400, "context_length_exceeded"),
        (ITEM | {"prompt": "a" * 60_000}, 413, "body_too_large"),
        ({"items": [ITEM] * 65}, 413, "too_many_items"),
    ],
)
def test_refusals_have_openais_shape(url, content, status, code):
    text = content if isinstance(content, str) else json.dumps(content)
    # Sent in pieces, so that no stated length gives the size away.
    reply = httpx.post(f"{url}/v1/check", content=iter([text.encode()]))
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (status, code)
    assert set(error) == {"message", "type", "param", "code"}


def test_an_unknown_route_is_an_error_that_metrics_do_not_name(url):
    assert httpx.get(f"{url}/secret-words").json()["error"]["code"] == "unknown_route"
    assert "secret-words" not in httpx.get(f"{url}/metrics").text


def test_a_full_queue_says_when_to_retry(held_detector, turnstile):
    with serving(held_detector, max_queue=2) as url, ThreadPoolExecutor() as pool:
        running = pool.submit(post_check, url, ITEM)
        wait_until(lambda: turnstile.seen)
        waiting = pool.submit(post_check, url, [ITEM, ITEM])
        wait_until(lambda: metric(url, "queued") == 2)
        refused = post_check(url, ITEM)
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert [httpx.get(f"{url}/{p}").status_code for p in ("health", "ready")] == [200, 503]
        turnstile.opened.set()
        assert running.result().status_code == waiting.result().status_code == 200
        assert httpx.get(f"{url}/ready").status_code == 200


def test_work_that_nobody_waits_for_is_dropped(held_detector, turnstile):
    with serving(held_detector, timeout=2) as url:
        assert post_check(url, ITEM | {"answer": "Slow"}).status_code == 504
        with pytest.raises(httpx.ReadTimeout):
            post_check(url, ITEM | {"answer": "Gone"}, timeout=0.3)
        wait_until(lambda: metric(url, 'requests_total{route="/v1/check",status="499"}'))
        assert metric(url, "queued") == 0
        turnstile.opened.set()
        assert post_check(url, ITEM | {"answer": "Last"}).status_code == 200
    assert turnstile.seen == ["Slow", "Last"]


def test_an_api_key_guards_all_but_the_page_and_probes(tiny_detector):
    with serving(tiny_detector, api_key="sesame") as url:
        paths = ("", "health", "ready", "metrics", "v1/models")
        assert [httpx.get(f"{url}/{p}").status_code for p in paths] == [200, 200, 200, 401, 401]
        assert post_check(url, ITEM, headers={"Authorization": "Bearer sesam"}).status_code == 401
        assert client_for(url, "sesame").models.list().data


@pytest.mark.parametrize("header", [{"Host": "example.org"}, {"Origin": "http://example.org"}])
def test_without_a_key_other_sites_cannot_use_a_browser_to_call(url, header):
    assert post_check(url, ITEM, headers=header).status_code == 403


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1"])
def test_beyond_loopback_needs_a_key(host):
    with pytest.raises(SettingsError, match="needs an API key"):
        Listener(host, 0, ServerSettings())


def test_a_taken_port_is_a_clear_error(url):
    with pytest.raises(SettingsError, match="in use"):
        Listener("127.0.0.1", httpx.URL(url).port, ServerSettings())


def test_the_command_drains_on_sigterm_and_logs_no_text(model_folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = [*PROGRAM, "serve", "--model", model_folder, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            wait_until(lambda: answers(url))
            post_check(url, ITEM | {"answer": ""}, params={"q": "Jaws"})
            messages = [{"role": "user", "content": JAWS[0]}]
            stream = client_for(url).chat.completions.create(
                model=model_folder, messages=messages, stream=True, max_tokens=200
            )
            next(stream)
            server.send_signal(signal.SIGTERM)
            assert list(stream)[-1].epgs_guard["risk"] is not None
            log = server.communicate(timeout=60)[0].decode()
        finally:
            server.kill()
    assert server.returncode == 0
    assert "route=/v1/check" in log
    assert "Jaws" not in log
