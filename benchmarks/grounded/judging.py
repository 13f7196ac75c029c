"""Verdicts on test rows, from stored readouts and the library's own planner, probes and heads."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.data import Row
from benchmarks.grounded.store import Store
from epgs_guard import Verdict
from epgs_guard.claims.maskers import ClaimsMasker
from epgs_guard.grounding.material import material_of
from epgs_guard.grounding.statements import Readout
from epgs_guard.grounding.verifier import DEFAULT_VERIFIER
from epgs_guard.inputs.items import Item
from epgs_guard.inputs.replies import read_reply
from epgs_guard.inputs.sources import read_sources
from epgs_guard.pipeline.grounded_planning import GroundedPlanner
from epgs_guard.risk.shipped import stock_calibration
from epgs_guard.risk.verdicts import verdict_for
from epgs_guard.settings import Settings
from epgs_guard.signals.grounded import grounded_sentence
from epgs_guard.signals.probes import Probes, probes_for


class Setup(NamedTuple):
    name: str
    has_reader_probe: bool = True
    has_verifier_probe: bool = True
    has_verifier: bool = True


DEFAULTS = Setup("defaults")
LESSER = (
    Setup("no probe for the reader", has_reader_probe=False),
    Setup("no probe at all", has_reader_probe=False, has_verifier_probe=False),
    Setup("verifier=None", has_verifier_probe=False, has_verifier=False),
    Setup("neither probes nor verifier", False, False, False),
)


def judged(store: Store, groups: Sequence[list[Row]], setups: Sequence[Setup]) -> list[Row]:
    """Each row with a verdict under each setup's name, and the controls' scores."""
    planner, weights = GroundedPlanner(store.encoder, ClaimsMasker()), store.engine.weights()
    rows = []
    for row, stored in (read for group in groups for read in store.read(group)):
        item = Item(row["question"], row["answer"], chat=True)
        prompt = item.read_prompt(store.encoder)
        material = material_of(prompt, read_sources([row["source"]]))
        assert material
        plan = planner.plan(item, read_reply(item.answer), prompt, material)
        row = row | _controls(row, stored)
        for setup in setups:
            if isinstance(plan, Verdict):
                row[setup.name] = plan
                continue
            verifier = DEFAULT_VERIFIER if setup.has_verifier_probe else "another"
            settings = Settings(verifier=verifier if setup.has_verifier else None)
            probes = probes_for(weights, settings.verifier)
            probes = probes if setup.has_reader_probe else probes._replace(reader=None)
            wanted = {statement.bounds for statement in plan.reading.statements}
            readouts = [readout for readout in stored if readout.statement.bounds in wanted]
            calibration = stock_calibration(weights if probes.reader else None, settings, True)
            row[setup.name] = verdict_for(plan.evidence(readouts, weights, probes), calibration)
        rows.append(row)
    return rows


def _controls(row: Row, readouts: Sequence[Readout]) -> Row:
    """Each is the worst sentence's, but for the length."""
    features = [grounded_sentence(readout, Probes(None, None)).features for readout in readouts]

    def worst(name: str) -> float:
        return max(own[name] for own in features)

    return {
        "NLL": max(float(readout.reader.nll[:, 0].mean()) for readout in readouts),
        "length": len(row["answer"]),
        "word overlap": worst("share_missing"),
        "EPGS's cosine, source withheld": worst("withheld_cosine_peak"),
        "entailment model alone": worst("not_entailed"),
    }


CONTROLS = (
    "NLL",
    "length",
    "word overlap",
    "EPGS's cosine, source withheld",
    "entailment model alone",
)
