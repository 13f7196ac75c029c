import pytest

from epgs_guard import CalibrationError, EPGSDetector, signals
from epgs_guard.risk.head import Head, Term
from epgs_guard.signals import catalogue
from tests.support import JAWS

NEW_SIGNAL = """
from epgs_guard.signals.catalogue import Signal
from epgs_guard.signals.needs import Need
from epgs_guard.signals.subject import without_gradient

def jobs(subject):
    encoder = subject.exchange.encoder
    encoding = encoder.encode(encoder.literal("Note: "), subject.exchange.answer)
    return {"bare": [without_gradient(encoding, subject.selection.spans)]}

NEED = Need("without the prompt", jobs)
SIGNAL = Signal(
    "prior",
    needs=(NEED,),
    features=lambda sentence: {"prior_surprise": sentence.observed(NEED)["bare"].scores.nll},
    numbers=("prior_surprise",),
)
"""


def weighing(detector, name, **options):
    """A detector whose heads weigh this feature alone."""
    head = Head.of(0, {name: Term(weight=0.01, centre=0)}, {})
    heads = {"answer": head, "prose": head}
    calibration = detector.calibration.model_copy(update={"heads": heads})
    return EPGSDetector(detector.model, detector.tokenizer, calibration=calibration, **options)


def test_a_signal_is_one_file(tiny_detector, tmp_path, monkeypatch, request):
    (tmp_path / "prior.py").write_text(NEW_SIGNAL)
    monkeypatch.setattr(signals, "__path__", [*signals.__path__, str(tmp_path)])
    catalogue.all_signals.cache_clear()
    request.addfinalizer(catalogue.all_signals.cache_clear)

    detector = weighing(tiny_detector, "prior_surprise")
    assert detector.calibration.heads["answer"].requires == ("prior",)
    risk = detector.check("Who?", "Ridley Scott").risk
    nll = tiny_detector.check("Note: ", "Ridley Scott", chat=False).signals.nll
    assert risk / (1 - risk) == pytest.approx(2.71828 ** (0.01 * nll), rel=1e-3)


def test_a_feature_that_no_signal_gives_is_an_error(tiny_detector):
    with pytest.raises(CalibrationError, match="cannot do without from_a_later_release"):
        weighing(tiny_detector, "from_a_later_release").check(*JAWS)


def test_a_required_signal_that_was_not_measured_is_an_error(smol, detector, tiny_detector):
    with_probes = tiny_detector.calibration.model_copy(update={"heads": detector.calibration.heads})
    below_the_states = EPGSDetector(*smol, location="middle_block", calibration=with_probes)
    (verdict,) = below_the_states.check_batch([JAWS[0]], [JAWS[1]])
    assert (verdict.kind, "cannot do without hidden_state" in verdict.error) == ("error", True)


def test_an_optional_signal_may_be_missing(tiny_detector):
    assert weighing(tiny_detector, "question_mean_surprise").check(*JAWS).risk == 0.5
