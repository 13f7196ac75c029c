"""Real servers on loopback."""

import threading
import time
from contextlib import contextmanager

import httpx
from epgs_guard.integrations.server import Listener, ServerSettings
from openai import OpenAI

MODEL = "org/model"


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.02)
    return result


def answers(url):
    try:
        return httpx.get(f"{url}/health").is_success
    except httpx.TransportError:
        return False


@contextmanager
def serving(detector, **options):
    listener = Listener("127.0.0.1", 0, ServerSettings(**{"model_name": MODEL} | options))
    thread = threading.Thread(target=listener.serve, args=[detector])
    thread.start()
    try:
        wait_until(lambda: answers(listener.url))
        yield listener.url
    finally:
        listener.stop()
        thread.join()


def client_for(url, api_key="none"):
    return OpenAI(base_url=f"{url}/v1", api_key=api_key, max_retries=0)


def post_check(url, body, **options):
    return httpx.post(f"{url}/v1/check", json=body, **{"timeout": 60} | options)


def metric(url, name):
    lines = httpx.get(f"{url}/metrics").text.splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(f"epgs_guard_{name}"))


class Turnstile:
    """A masker that holds every check until it is opened."""

    def __init__(self):
        self.seen = []
        self.opened = threading.Event()

    def spans(self, prompt, answer):
        self.seen.append(answer)
        assert self.opened.wait(60)
        return []
