"""`python -m benchmarks.accuracy`"""

import typer

from benchmarks.accuracy.sections import main

typer.run(main)
