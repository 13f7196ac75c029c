"""Every snippet of the README and the docs runs, in the order of its page."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack, nullcontext
from pathlib import Path

import pandas as pd
import pytest
from epgs_guard.integrations import server
from epgs_guard.integrations.ray.cluster import LOCAL, _connected

from epgs_guard import detector as detector_module
from tests.serving import serving
from tests.support import PROGRAM, run_command

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
SNIPPET = re.compile(r"^```(\w+)\n(.*?)^```", re.S | re.M)
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


class Newcomer:
    """Follows a page. Smaller models stand in for those that it names."""

    def __init__(self, monkeypatch, stack, medium, tiny, tiny_folder):
        self._patch, self._stack = monkeypatch.setattr, stack
        self._medium, self._tiny, self._tiny_folder = medium, tiny, tiny_folder
        self._names, self._address = {}, ""
        self._patch(server, "Listener", self._listener)

    def python(self, code):
        self._use(self._medium)
        on_ray = "import ray" in code
        if on_ray:
            code = code.replace(DEFAULT_MODEL, self._tiny_folder)
        with _connected(LOCAL) if on_ray else nullcontext():
            exec(code.replace("localhost:8000", self._address), self._names)

    def sh(self, code):
        self._use(self._tiny)
        for line in code.replace("\\\n", "").splitlines():
            words = shlex.split(line.replace("localhost:8000", self._address), comments=True)
            self._run(*(words[1:] if "=" in words[0] else words))

    def _run(self, *words):
        match words:
            case "epgs-guard", *arguments if "--ray" in arguments:
                subprocess.run([*PROGRAM, *arguments, "--model", self._tiny_folder], check=True)
            case "epgs-guard", *arguments:
                result = run_command(*arguments)
                assert result.exit_code == 0 or "--max-flagged" in arguments, result.output
                assert not result.stderr.startswith("Error")
            case "curl", *arguments:
                reply = subprocess.check_output(["curl", "-s", "--noproxy", "*", *arguments])
                assert json.loads(reply)["epgs_guard"]["risk"]
            case "pip", "install", target:
                extras = re.findall(r"\w+", target)
                assert set(extras) <= set(PROJECT["project"]["optional-dependencies"])
            case "python", "-m", module, *arguments:
                # These take hours and need data, so here their options are only parsed.
                self._patch(sys, "argv", [module, *arguments, "--help"])
                with pytest.raises(SystemExit, match=r"^0$"):
                    runpy.run_module(module, run_name="__main__")
            case (script,):  # One of these is running this test.
                assert os.access(ROOT / script, os.X_OK)
            case _:
                pytest.fail(f"No test runs {words}.")

    def _use(self, detector):
        self._patch(detector_module, "load", lambda *_: (detector.model, detector.tokenizer))

    def _listener(self, host, port, settings):
        """Serves on a free port, and lets the page go on."""
        newcomer = self

        class InBackground:
            def serve(self, detector):
                url = newcomer._stack.enter_context(serving(detector, **dict(settings)))
                newcomer._address = newcomer._address or url.removeprefix("http://")

        return InBackground()


def write_inputs():
    rows = pd.DataFrame(
        {"prompt": f"What is {n} doubled?", "answer": f"{2 * n + n % 4 // 3}", "correct": n % 4 < 3}
        for n in range(40)
    )
    rows.to_csv("examples.csv", index=False)
    rows.to_json("log.jsonl", orient="records", lines=True)
    rows.to_parquet("log.parquet")


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda page: page.name
)
def test_snippets_run(page, medium, tiny_detector, model_folder, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    with ExitStack() as stack:
        newcomer = Newcomer(monkeypatch, stack, medium, tiny_detector, model_folder)
        for language, code in SNIPPET.findall(page.read_text()):
            getattr(newcomer, language)(code)


def test_the_readmes_first_example_runs_on_the_model_that_it_names(capsys):
    snippets = SNIPPET.findall((ROOT / "README.md").read_text())
    names = {}
    exec(code := next(code for language, code in snippets if language == "python"), names)
    assert names["detector"].calibration.info.source == "shipped"
    assert capsys.readouterr().out.splitlines() == re.findall(r"print\(.*  # (.*)", code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r'(?:\]\(|src=")(?!http)([^)#"]+)', page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_wheel_lists_every_package():
    found = [
        ".".join(("epgs_guard", *path.parent.relative_to(base).parts))
        for base, folder in ((ROOT / "epgs_guard", "."), (ROOT, "integrations"))
        for path in (base / folder).rglob("__init__.py")
    ]
    assert sorted(PROJECT["tool"]["setuptools"]["packages"]) == sorted(found)
