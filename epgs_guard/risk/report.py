"""What calibrating found out."""

from typing import Literal

from epgs_guard.verdict import Result

Fitted = Literal["threshold", "scale", "head", "head and probe"]


class Estimate(Result):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        form = form or ".3f"
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


class Report(Result):
    """The figures are from examples that no head saw. Some need wrong ones among them."""

    right: int
    wrong: int
    left_out: dict[str, int]  # how many examples were not used, for each cause
    fitted: Fitted  # besides the threshold, which is always set
    false_alarms: Estimate  # to expect on new right answers like these
    catch_rate: Estimate | None
    auroc: Estimate | None
    nll_auroc: Estimate | None  # of plain likelihood, as a control
    right_risks: tuple[float, ...]
    wrong_risks: tuple[float, ...]

    def __str__(self) -> str:
        lines = [f"{self.right} right and {self.wrong} wrong answers; fitted the {self.fitted}"]
        lines += [f"left out      {count}: {cause}" for cause, count in self.left_out.items()]
        lines.append(f"false alarms  {self.false_alarms:.1%}")
        if self.catch_rate:
            lines.append(f"catch rate    {self.catch_rate:.1%}")
        if self.auroc:
            lines.append(f"AUROC         {self.auroc}; of likelihood alone {self.nll_auroc}")
        return "\n".join(lines)
