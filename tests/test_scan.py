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

from epgs_guard import SettingsError, Verdict
from tests.serving import wait_until
from tests.support import JAWS, PAIRS, PROGRAM, assert_same_scores, run_command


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
    rows = [{"id": 1, "chat": chat, "answer": JAWS[1]}, {"id": 2, "chat": chat, "answer": ""}]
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
    assert_same_scores(verdicts[1], tiny_detector.check(*JAWS))
    assert verdicts[2].kind == "error"


def test_the_pool_fits_the_cluster():
    machines = [{"CPU": 8}, {"CPU": 6}, {}]
    assert _pool(machines, None) == (2, {"num_cpus": 6})
    assert _pool(machines, 4) == (4, {"num_cpus": 3})
    assert _pool([{"CPU": 8, "GPU": 2}, {"GPU": 1}], None) == (3, {"num_gpus": 1})
    with pytest.raises(SettingsError, match="a core each"):
        _pool(machines, 15)
