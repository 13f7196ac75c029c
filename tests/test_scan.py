import csv
import datetime
import json
import os
import subprocess

import psutil
import pyarrow
import pytest
from epgs_guard.integrations.ray.cluster import _connected, _pool
from filelock import FileLock
from pyarrow.parquet import write_table

from epgs_guard import CheckError, EPGSDetector, SettingsError, Verdict
from tests.serving import wait_until
from tests.support import JAWS, PAIRS, PROGRAM, TOOLS, assert_same_scores, run_command


def rows_for(count):
    return [
        {"id": n, "prompt": PAIRS[n % 4][0], "answer": f"{PAIRS[n % 4][1]} {n}"}
        for n in range(count)
    ]


def write_log(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def results_in(path):
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    verdicts = [Verdict(**row.pop("epgs_guard")) for row in rows]
    return rows, verdicts


def exactly(model_folder):
    """Some CPUs would load it in bfloat16, whose scores are not the reference's."""
    return ["--model", model_folder, "--dtype", "float32"]


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.fixture
def log(tmp_path):
    return write_log(tmp_path / "log.jsonl", rows_for(5))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "log.checked.jsonl"


@pytest.fixture
def scan(model_folder):
    return lambda *arguments: run_command("scan", *arguments, *exactly(model_folder))


def assert_is_scan_of(output, rows, detector):
    written, verdicts = results_in(output)
    assert written == rows
    expected = detector.check_batch([r["prompt"] for r in rows], [r["answer"] for r in rows])
    for verdict, wanted in zip(verdicts, expected, strict=True):
        assert_same_scores(verdict, wanted)


def test_each_row_is_written_with_its_verdict(scan, log, output, tiny_detector):
    assert scan(log).exit_code == 0
    assert_is_scan_of(output, rows_for(5), tiny_detector)


def test_bad_rows_are_numbered_kept_and_fail_the_gate(scan, log, output):
    fine = json.dumps({"prompt": "Hi!", "answer": "Hello!"})
    lines = [fine, "{oops", "", '{"prompt": "Who?"}', '{"prompt": "\\ud800", "answer": "A"}', fine]
    log.write_text("\n".join(lines))
    result = scan(log)
    rows, verdicts = results_in(output)
    assert [(v.error or "")[:6] for v in verdicts] == ["", "Row 2:", "Row 4:", "Row 5:", ""]
    assert (rows[1], rows[3]["prompt"]) == ({"unreadable_row": "{oops"}, "\ud800")
    assert (result.exit_code, "Row 4: InputError: There is no 'answer'" in result.stderr) == (
        0,
        True,
    )
    gates = (["--fail-on-flag"], ["--max-flagged", "0.5"], ["--max-flagged", "0.6"])
    assert [scan(log, *gate).exit_code for gate in gates] == [1, 1, 0]


def test_parquet_values_become_strict_json(scan, tmp_path, output):
    row = {"prompt": JAWS[0], "answer": JAWS[1]}
    odd = {"at": datetime.date(2020, 1, 2), "cost": float("nan"), "raw": b"\xff"}
    write_table(pyarrow.Table.from_pylist([row | odd]), tmp_path / "log.parquet")
    scan(tmp_path / "log.parquet")
    assert results_in(output)[0] == [row | {"at": "2020-01-02", "cost": None, "raw": "_w=="}]


def test_formulas_stay_text_in_csv(scan, log, tmp_path):
    rows = [
        {"prompt": "=1+1", "answer": "@SUM(A1)", "=x": "-5"},
        {"prompt": "Who?", "answer": "Zoë"},
    ]
    scan(write_log(log, rows), "-o", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert (first["prompt"], first["answer"], first["'=x"]) == ("'=1+1", "'@SUM(A1)", "-5")
    assert (second["answer"], 0 < float(second["epgs_guard.risk"]) < 1) == ("Zoë", True)
    assert not list(tmp_path.glob(".*.jsonl"))
    assert "--overwrite" in scan(log, "-o", tmp_path / "out.csv").stderr


def test_no_file_is_overwritten_unasked(scan, log, output, tmp_path):
    before = log.read_bytes()
    os.link(log, tmp_path / "linked.jsonl")
    for option in (["-o", log], ["-o", tmp_path / "linked.jsonl"], ["--report", log]):
        assert "would overwrite" in scan(log, *option, "--overwrite").stderr
    output.write_text("my notes")
    assert "--overwrite" in scan(log).stderr
    assert (log.read_bytes(), output.read_text()) == (before, "my notes")
    assert (scan(log, "--overwrite").exit_code, lines_in(output)) == (0, 5)


def test_a_scan_goes_on_only_with_the_same_rows_and_options(scan, log, output, tiny_detector):
    scan(log)
    assert "these options" in scan(log, "--masker", "whole").stderr
    assert "other rows" in scan(write_log(log, rows_for(6)[1:])).stderr
    with FileLock(output.with_name(f".{output.name}.lock")):
        assert "Another scan" in scan(log).stderr
    output.write_bytes(output.read_bytes()[:-40])
    assert scan(write_log(log, rows_for(7))).exit_code == 0
    assert_is_scan_of(output, rows_for(7), tiny_detector)


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_an_output_stays_until_a_new_one_replaces_it(scan, log, tmp_path, monkeypatch, name):
    output = tmp_path / name
    scan(log, "-o", output)
    before = output.read_bytes()
    write_log(log, rows_for(70)[::-1])
    assert run_command("scan", log, "-o", output, "--overwrite", "--model", tmp_path).exit_code == 2
    assert output.read_bytes() == before

    def fails_on_the_second(self, prompts, **others):
        if len(prompts) < 64:
            raise CheckError("The power failed.")
        return check_batch(self, prompts, **others)

    check_batch = EPGSDetector.check_batch
    with monkeypatch.context() as patch:
        patch.setattr(EPGSDetector, "check_batch", fails_on_the_second)
        assert scan(log, "-o", output, "--overwrite").exit_code == 2
    assert output.read_bytes() == before
    assert "of 70 rows" in scan(log, "-o", output).stdout
    assert lines_in(output) == 70 + name.endswith("csv")
    assert not list(tmp_path.glob(f".*{name}.jsonl*"))


@pytest.mark.parametrize("change", ["cut", "rewritten"])
def test_a_log_that_shrinks_during_a_scan_is_an_error(scan, log, output, monkeypatch, change):
    rows = [row | {"note": "x" * 500} for row in rows_for(200)]
    whole, check_batch = write_log(log, rows).read_bytes(), EPGSDetector.check_batch

    def changing_the_log(self, **batch):
        half = len(whole) // 2
        log.write_bytes(
            whole[:half] + (b"" if change == "cut" else whole[half:].replace(b"x", b"y"))
        )
        return check_batch(self, **batch)

    with monkeypatch.context() as patch:
        patch.setattr(EPGSDetector, "check_batch", changing_the_log)
        result = scan(log)
    assert (result.exit_code, "cut or rewritten" in result.stderr) == (2, True)
    assert results_in(output)[0] == rows[:64]
    log.write_bytes(whole)
    assert (scan(log).exit_code, results_in(output)[0]) == (0, rows)


@pytest.mark.parametrize(
    ("name", "start", "rest", "waits"),
    [
        (
            "log.jsonl",
            '{"prompt": "Who?", "answer": "Ann"}\n{"prompt": "Where?", "ans',
            'wer": "Oslo"}\n',
            True,
        ),
        ("log.csv", 'prompt,answer\nWho?,Ann\nWhere?,"Os', 'lo"\n', True),
        ("log.csv", "prompt,answer\nWho?,Ann\nWhere?,Os", "lo\n", False),
    ],
)
def test_a_half_written_line_is_checked_once_it_is_whole(
    scan, tmp_path, output, name, start, rest, waits
):
    (log := tmp_path / name).write_text(start)
    result = scan(log)
    assert (result.exit_code, "waits for the next run" in result.stdout) == (0, waits)
    log.write_text(start + rest)
    assert scan(log).exit_code == 0
    assert [verdict.answer for verdict in results_in(output)[1]] == ["Ann", "Oslo"]


def test_rows_of_real_conversations(scan, log, output, tiny_detector):
    asked = {"role": "user", "content": JAWS[0]}
    replies = [
        {"content": JAWS[1], "reasoning_content": "Maybe Lucas."},
        {"content": None, "tool_calls": [{"function": {"name": "weather", "arguments": "{}"}}]},
        {"content": None, "refusal": "No."},
        {"content": [{"type": "text", "text": "This one."}, {"type": "image_url"}]},
    ]
    rows = [
        {"messages": [asked, {"role": "assistant"} | reply], "tools": TOOLS} for reply in replies
    ]
    cut = {"prompt": JAWS[0], "answer": "Ann Le", "finish_reason": "length", "tools": ["search"]}
    scan(write_log(log, [*rows, cut]))
    first, *others, last = results_in(output)[1]
    assert_same_scores(first, tiny_detector.check(JAWS[0], replies[0], tools=TOOLS))
    assert [verdict.kind for verdict in others] == ["no_claims", "abstained", "error"]
    assert [span.text for span in last.spans] == ["Ann"]


def test_a_ray_that_cannot_be_kept_quiet_is_not_started(monkeypatch):
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray reads it on import.
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started."))
    with pytest.raises(CheckError, match="cloud metadata"), _connected("local"):
        pass


def test_a_file_without_a_good_row_is_refused_before_loading(log, output):
    result = run_command("scan", log, "--answer-column", "reply", "--model", "not/loaded")
    assert (result.exit_code, "no 'reply' among 'id'" in result.stderr) == (2, True)
    assert not output.exists()


def test_a_killed_scan_resumes(scan, log, output, model_folder, tiny_detector):
    rows = rows_for(200)
    with subprocess.Popen([*PROGRAM, "scan", write_log(log, rows), *exactly(model_folder)]) as run:
        wait_until(lambda: lines_in(output))
        run.kill()
    assert lines_in(output) < len(rows)
    assert scan(log).exit_code == 0
    assert_is_scan_of(output, rows, tiny_detector)


def test_ray_gives_the_same_scores_though_an_actor_is_killed(
    log, output, model_folder, tiny_detector
):
    rows = rows_for(320)
    command = [*PROGRAM, "scan", "--ray", write_log(log, rows), *exactly(model_folder)]
    with psutil.Popen(command) as run:
        try:
            wait_until(lambda: lines_in(output), seconds=180)
            family = {child: " ".join(child.cmdline()) for child in run.children(recursive=True)}
            (actor,) = (child for child, title in family.items() if "PackedBatchActor" in title)
            actor.kill()
            assert lines_in(output) < len(rows) - 64
            assert not any("dashboard.py" in title for title in family.values())
            assert run.wait(240) == 0
        finally:
            if run.is_running():
                run.terminate()
    assert_is_scan_of(output, rows, tiny_detector)


def test_the_actor_serves_a_users_own_pipeline(model_folder, tiny_detector):
    from epgs_guard.integrations.ray import CheckActor

    chat = [{"role": "user", "content": JAWS[0]}]
    answers = {1: JAWS[1], 2: ""}
    rows = [{"id": n, "chat": chat, "answer": text, "tools": TOOLS} for n, text in answers.items()]
    with _connected("local") as ray:
        checked = ray.data.from_items(rows, override_num_blocks=1).map_batches(
            CheckActor,
            fn_constructor_kwargs={
                "model": model_folder,
                "dtype": "float32",
                "prompt_column": "chat",
            },
            compute=ray.data.ActorPoolStrategy(size=1),
        )
        verdicts = {
            r["id"]: Verdict.model_validate_json(r["epgs_guard"]) for r in checked.take_all()
        }
    assert_same_scores(verdicts[1], tiny_detector.check(*JAWS, tools=TOOLS))
    assert verdicts[2].kind == "error"


def test_the_pool_fits_the_cluster():
    machines = [{"CPU": 8}, {"CPU": 6}, {}]
    assert _pool(machines, None) == (2, {"num_cpus": 6})
    assert _pool(machines, 4) == (4, {"num_cpus": 3})
    assert _pool([{"CPU": 8, "GPU": 2}, {"GPU": 1}], None) == (3, {"num_gpus": 1})
    with pytest.raises(SettingsError, match="a core each"):
        _pool(machines, 15)
