import io
import runpy
from pathlib import Path

import pytest

from tests.support import SMOL

EXAMPLES = Path(__file__).parent.parent / "examples"


@pytest.mark.parametrize(
    ("name", "expected"), [("chat_loop", "Paris"), ("retrieval_chain", "Leeds"), ("agent", "Lima")]
)
def test_example_runs(monkeypatch, capsys, name, expected):
    monkeypatch.setattr("sys.argv", [name, SMOL])
    monkeypatch.setattr("sys.stdin", io.StringIO("What is the capital of France?\n"))
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    output = capsys.readouterr().out
    assert expected in output
    assert output.endswith(("[reliable]\n", "[transient]\n", "[stubborn]\n"))
