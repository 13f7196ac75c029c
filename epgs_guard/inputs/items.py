"""What every interface hands on to be checked."""

from dataclasses import dataclass

from epgs_guard.inputs.encoding import Generated


@dataclass(frozen=True)
class Item:
    """What to check. Prompt and answer are as the user gave them, and may be of any type."""

    prompt: object
    answer: object
    chat: bool
    generated: Generated | None = None
    # A stream judges the answer so far from this offset on, and knows if claims came before.
    since: int | None = None
    opens: bool = True
    # The risk does not depend on the perturbed copy, so fitting a head can leave it out.
    perturb: bool = True
    look_again: bool = True  # under `thorough`
