"""Threads, interrupts, running out of memory, and long service."""

import copy
import gc
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from epgs_guard import CheckError, EPGSDetector
from epgs_guard.maskers import WholeMasker
from tests.support import JAWS, PAIRS, assert_same_scores, tiny_model


def failing_when(model, fails):
    """`fails` gets the inputs of each block's activation, and may raise."""

    class Failing(torch.nn.SiLU):
        def forward(self, inputs):
            fails(inputs)
            return super().forward(inputs)

    for block in model.model.layers:
        block.mlp.act_fn = Failing()
    return model


def offloaded(folder):
    tiny_model().save_pretrained(folder)
    in_memory = ["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm"]
    on_disk = ["model.layers.1", "model.layers.2", "lm_head"]
    return AutoModelForCausalLM.from_pretrained(
        folder,
        device_map=dict.fromkeys(in_memory, "cpu") | dict.fromkeys(on_disk, "disk"),
        offload_folder=folder / "offload",
    )


@pytest.mark.parametrize("case", ["defaults", "dropout", "plain", "offloaded", "offloaded plain"])
def test_eight_threads_check_while_others_generate(tokenizer, tmp_path, case):
    model = offloaded(tmp_path) if "offloaded" in case else tiny_model()
    options = {"engine": "plain" if "plain" in case else "tuned"}
    options["perturbation"] = "dropout" if case == "dropout" else "end_noise"
    reference = EPGSDetector(tiny_model(), tokenizer, cache_bytes=0, **options)
    expected = [reference.check(*pair) for pair in PAIRS]
    detector = EPGSDetector(model, tokenizer, **options)
    fingerprint = detector._measurer.engine.weights()

    def generate():
        return model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=60).tolist()

    def generate_guarded():
        return detector.generate(JAWS[0], max_new_tokens=8)

    def check(pair):
        assert detector._measurer.engine.weights() == fingerprint
        return detector.check(*pair)

    alone, guarded_alone = generate(), generate_guarded()
    with ThreadPoolExecutor(10) as pool:
        own, guarded = pool.submit(generate), pool.submit(generate_guarded)
        verdicts = list(pool.map(check, PAIRS * 4))
    assert own.result() == alone
    results = [*verdicts, guarded.result()]
    for verdict, single in zip(results, [*expected * 4, guarded_alone], strict=True):
        assert_same_scores(verdict, single)
    assert model.lm_head.weight.is_meta == ("offloaded" in case)


@pytest.mark.parametrize("engine", ["tuned", "plain"])
@pytest.mark.parametrize(("error", "raised"), [(KeyboardInterrupt,) * 2, (OSError, CheckError)])
def test_a_failure_at_any_point_leaves_the_detector_usable(tokenizer, engine, error, raised):
    expected = EPGSDetector(tiny_model(), tokenizer, engine=engine).check(*JAWS)
    calls_left = [0]

    def fails(_):
        calls_left[0] -= 1
        if calls_left[0] == 0:
            raise error

    detector = EPGSDetector(failing_when(tiny_model(), fails), tokenizer, engine=engine)
    for call in range(1, 5):
        detector.clear_cache()
        calls_left[0] = call
        with pytest.raises(raised):
            detector.check(*JAWS)
        assert detector.check(*JAWS) == expected


def test_running_out_of_memory_splits_a_batch(tokenizer, tiny_detector):
    refusals = []

    def fails(inputs):
        if inputs.shape[:-1].numel() > 110:
            refusals.append(inputs.shape)
            raise torch.OutOfMemoryError("CUDA out of memory.")

    detector = EPGSDetector(failing_when(tiny_model(), fails), tokenizer)
    prompts, answers = zip(*PAIRS, strict=True)
    for verdict, pair in zip(detector.check_batch(prompts, answers), PAIRS, strict=True):
        assert_same_scores(verdict, tiny_detector.check(*pair))
    assert refusals

    refusals.clear()
    expected = tiny_detector.generate(list(prompts), max_new_tokens=3)
    generated = detector.generate(list(prompts), max_new_tokens=3)
    assert [(v.answer, v.kind) for v in generated] == [(v.answer, v.kind) for v in expected]
    assert refusals


def test_5000_checks_leave_nothing_behind(tokenizer, caplog):
    caplog.set_level("ERROR", "epgs_guard")  # pytest would keep each warning.
    detector = EPGSDetector(tiny_model(), tokenizer, chat=False, cache_bytes=20_000)

    def objects_after(batches):
        for batch in batches:
            prompts = [f"Q: {batch} times {number}?\nA:" for number in range(50)]
            detector.check_batch([*prompts, "Who?"], [" six"] * 50 + [""])
        gc.collect()
        return len(gc.get_objects())

    warm = objects_after(range(100, 103))
    assert objects_after(range(200, 300)) - warm < 100
    assert detector.cached_bytes <= 20_000


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))])
def test_a_detector_can_be_copied_and_pickled(tokenizer, duplicate):
    detector = EPGSDetector.paper(tiny_model(), tokenizer, masker=WholeMasker())
    examples = [{"prompt": f"After {n}:", "answer": " Oslo", "correct": True} for n in range(25)]
    detector.calibrate(examples, progress=False)
    twin = duplicate(detector)
    assert (twin.calibration, twin.model is detector.model) == (detector.calibration, False)
    assert_same_scores(twin.check(*JAWS), detector.check(*JAWS))
    assert twin.calibrate(examples, progress=False).info.score == "epgs"


FORKING = """
import os, signal, threading, torch
from transformers import AutoTokenizer
from epgs_guard import EPGSDetector
from tests.support import JAWS, SMOL, assert_same_scores, tiny_model
from tests.test_resilience import failing_when

torch.set_num_threads(2)
inside, leave = threading.Event(), threading.Event()

def waits(_):
    if threading.current_thread().name == "other":
        inside.set()
        leave.wait()

detector = EPGSDetector(failing_when(tiny_model(), waits), AutoTokenizer.from_pretrained(SMOL))
expected = detector.check(*JAWS)
threading.Thread(target=detector.check, args=["Who?", "Ann"], name="other").start()
inside.wait()
if not os.fork():
    signal.alarm(60)
    assert_same_scores(detector.check(*JAWS), expected)
    os._exit(0)
leave.set()
assert os.wait()[1] == 0
"""


def test_a_child_that_was_forked_during_a_check_can_check():
    subprocess.run([sys.executable, "-c", FORKING], cwd=Path(__file__).parent.parent, check=True)
