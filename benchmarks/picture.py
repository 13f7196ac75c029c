"""Redraw the README's picture from a real run of the demo: `python -m benchmarks.picture`."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parent.parent / "docs" / "demo.svg"


def main() -> None:
    in_colour = os.environ | {"FORCE_COLOR": "1", "NO_COLOR": "", "TERM": "xterm"}
    demo = [sys.executable, "-m", "epgs_guard", "demo"]
    output = subprocess.check_output(demo, env=in_colour, text=True)
    console = Console(record=True, width=76, file=io.StringIO())
    console.print(Text.from_ansi(output.rstrip()))
    # The web fonts would be fetched from elsewhere.
    svg = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="epgs-guard demo"), flags=re.S)
    PICTURE.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
