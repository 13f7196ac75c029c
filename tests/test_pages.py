"""The server's page and the scan's report, in real Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serving import serving
from tests.support import JAWS, run_command

MARKUP = '🦈 <img src=x onerror="document.title=1"> <b>Ridley Scott</b>'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, as scripts/test does."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    expect.set_options(timeout=60_000)
    with browser.new_page() as page:
        yield page


def submit(page, question, answer):
    page.get_by_label("Question").fill(question)
    page.get_by_label("Answer").fill(answer)
    page.get_by_role("button").click()


def test_the_page_marks_doubtful_words_and_keeps_text_as_text(page, medium):
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    with serving(medium, max_new_tokens=12) as url:
        page.goto(url)
        submit(page, *JAWS)
        expect(page.locator("mark")).to_have_text("Ridley Scott")
        expect(page.locator("#summary")).to_contain_text(f"{medium.check(*JAWS).risk:.0%}")

        submit(page, JAWS[0], MARKUP)
        expect(page.locator("#text")).to_have_text(MARKUP)
        assert (page.locator("img, b").count(), page.title()) == (0, "epgs-guard")

        submit(page, "What is the capital of France?", "")
        expect(page.locator("#text")).to_contain_text("Paris")
    assert all(address.startswith(url) for address in requested)


def test_the_page_asks_for_the_key_and_hides_a_stale_verdict(page, tiny_detector):
    with serving(tiny_detector, api_key="sesame", max_tokens=100) as url:
        page.goto(url)
        submit(page, *JAWS)
        page.get_by_label("API key").fill("sesame")
        submit(page, *JAWS)
        expect(page.locator("#result")).to_be_visible()
        submit(page, JAWS[0], "word " * 200)
        expect(page.get_by_role("status")).to_contain_text("Not checked. The input has")
        expect(page.locator("#result")).to_be_hidden()


def test_the_report_has_the_riskiest_first_and_keeps_text_as_text(page, tmp_path, model_folder):
    answers = [MARKUP, "Oslo", "Jaws was directed by Ridley Scott in Peru in 1204.", "Yes", ""]
    log, report = tmp_path / "log.jsonl", tmp_path / "report.html"
    log.write_text("\n".join(json.dumps({"prompt": MARKUP, "answer": a}) for a in answers))
    run_command("scan", log, "--model", model_folder, "--report", report)
    page.goto(report.as_uri())
    risks = [float(risk) for risk in page.locator("td:nth-child(2)").all_inner_texts()]
    assert (len(risks), risks) == (4, sorted(risks, reverse=True))
    assert risks[0] > risks[-1]
    assert MARKUP in page.locator("td:nth-child(5)").all_inner_texts()
    assert page.locator("img, b").count() == 0
    expect(page.locator("li")).to_contain_text("Row 5: EmptyAnswerError")
