"""The blocks below the crown's first block, run without autograd on new tokens only.

Runs of all readings are laid end to end in one row, so nothing is padded or computed twice.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from epgs_guard.engine.anatomy import Anatomy
from epgs_guard.engine.attention import AttentionCall
from epgs_guard.engine.disturbances import Placement, disturbing
from epgs_guard.engine.grouping import groups
from epgs_guard.engine.hooks import EarlyExit, inputs_of, run_until_exit
from epgs_guard.engine.prefix_cache import NewRun, keys_and_values
from epgs_guard.errors import CheckError


@torch.no_grad()
def compute_runs(anatomy: Anatomy, crown_block: int, new_runs: Sequence[NewRun]) -> None:
    """Fill in the runs. Each must come after the new runs that it follows."""
    ends = list(accumulate(len(new.positions) for new in new_runs))
    columns = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    attending = groups(new_runs)

    def router(call: AttentionCall) -> Tensor:
        for (path, _, _), own in zip(new_runs, columns, strict=True):
            # Cloned, because a view would keep the whole row alive in the cache.
            path[-1].run.keys.append(call.key[:, :, own].clone())
            path[-1].run.values.append(call.value[:, :, own].clone())
        if call.depth == crown_block:
            raise EarlyExit
        outputs = [
            call.attend(call.query[:, :, own], *keys_and_values(keys, call.depth), sight)
            for own, keys, sight in attending
        ]
        return torch.cat(outputs, dim=1)

    ids = [new.reading.ids[position] for new in new_runs for position in new.positions]
    positions = [position for new in new_runs for position in new.positions]
    placements = [
        Placement(new.reading, new.positions, start=own.start)
        for new, own in zip(new_runs, columns, strict=True)
    ]
    with (
        disturbing(anatomy, placements),
        inputs_of(anatomy.blocks[anatomy.state_block]) as states,
        inputs_of(anatomy.blocks[crown_block]) as hidden,
    ):
        run_until_exit(
            anatomy.model,
            input_ids=torch.tensor([ids], device=anatomy.device),
            position_ids=torch.tensor([positions], device=anatomy.device),
            use_cache=False,
            router=router,
        )
    # No mask holds back a NaN, so one run's may have reached others. None may stay in the cache.
    if not hidden[0].isfinite().all():
        raise CheckError.overflow()
    for new, own in zip(new_runs, columns, strict=True):
        new.path[-1].run.hidden = hidden[0][0, own].clone()
        if states:
            new.path[-1].run.states = states[0][0, own].clone()
