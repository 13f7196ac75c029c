import json
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from epgs_guard import Verdict
from epgs_guard.cli import app
from epgs_guard.cli.demo import EXAMPLES
from tests.support import JAWS, PLAINLY_WRONG, SMOL, TOOLS, assert_same_scores, run_command

RED_UNDERLINE = "\x1b[1;4;31m"


def run(*arguments, **environment):
    return CliRunner().invoke(app, [*arguments, "--model", SMOL], env=environment)


def test_the_installed_command_prints_json(detector):
    command = Path(sys.executable).with_name("epgs-guard")
    options = ["--model", SMOL, "--dtype", "float32", "--json"]
    result = subprocess.run([command, "check", *JAWS, *options], capture_output=True, check=True)
    assert_same_scores(Verdict.model_validate_json(result.stdout), detector.check(*JAWS))


def test_doubtful_words_are_red():
    in_colour = {"FORCE_COLOR": "1", "TERM": "xterm", "NO_COLOR": None}
    result = run("check", *PLAINLY_WRONG, "--fail-on-flag", **in_colour)
    assert f"{RED_UNDERLINE}Pablo Neruda" in result.stdout
    assert result.exit_code == 1


def test_an_answer_stays_text():
    result = run("check", "Who?", "[bold]Ann[/] :smile: \x1b[2J")
    assert "[bold]Ann[/] :smile: \ufffd[2J" in result.stdout
    assert result.exit_code == 0


def test_an_error_is_one_line():
    result = run("check", "Who?", "Ann", "--masker", "nre")
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: Unknown masker 'nre'. Did you mean 'ner'?")


def test_demo():
    result = run_command("demo")
    assert result.exit_code == 0
    assert all(answer in result.stdout for _, answer, _ in EXAMPLES)
    assert "doubtful: Ridley Scott" in result.stdout
    assert "source 0 says: Monthly plans are not refundable." in result.stdout


def test_help_does_not_wait_for_torch():
    code = "import sys, epgs_guard.cli; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_check_takes_tools_as_json(model_folder):
    def nll(*options):
        result = run_command("check", *JAWS, "--model", model_folder, "--json", *options)
        return json.loads(result.stdout)["signals"]["nll"]

    assert nll() != nll("--tools", json.dumps(TOOLS))
    assert "takes JSON" in run_command("check", *JAWS, "--template-arguments", "{").stderr
