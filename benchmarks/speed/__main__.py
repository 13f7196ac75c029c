"""`python -m benchmarks.speed`"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.data import DATA
from benchmarks.speed import checks, generation, layers, lengths, service, sources
from benchmarks.speed.bench import Bench
from benchmarks.timing import Ratio
from epgs_guard.engine.loading import load

PARTS: dict[str, Callable[[Bench], Iterator[Ratio]]] = {
    "check": checks.time_checks,
    "settings": checks.time_settings,
    "prompts": lengths.time_prompts,
    "shared": lengths.time_shared_prompt,
    "answers": lengths.time_answers,
    "memory": lengths.measure_memory,
    "sources": sources.time_sources,
    "generation": generation.time_generation,
    "langchain": layers.time_langchain,
    "calibrate": checks.time_calibrate,
    "server": service.time_server,
    "scan": service.time_scan,
    "start": service.time_start,
}


def main(
    parts: Annotated[list[str] | None, typer.Argument(help=f"Of {', '.join(PARTS)}.")] = None,
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    data: Path = DATA,
    items: Annotated[int, typer.Option(min=1, help="How many checks to time.")] = 8,
    shrink: Annotated[int, typer.Option(min=1, max=32, help="Divide lengths, for a trial.")] = 1,
) -> None:
    if unknown := set(parts or ()) - set(PARTS):
        raise typer.BadParameter(f"There is no part {min(unknown)!r}.")
    bench = Bench(*load(model), data, items, shrink)
    trial = f"; lengths are 1/{shrink} of those named" if shrink > 1 else ""
    print(f"{model}, {bench.model.dtype}, {bench.model.device}{trial}")
    bench.forward_seconds(bench.five_shot[0])
    for part in parts or PARTS:
        for ratio in PARTS[part](bench):
            print(ratio, flush=True)


if __name__ == "__main__":
    typer.run(main)
