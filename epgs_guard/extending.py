"""What an integration needs besides the detector and the actions. These names are public."""

from epgs_guard.extras import needing_extra
from epgs_guard.inputs.source_cells import sources_in, unless_references
from epgs_guard.logs import log
from epgs_guard.validation import Validated
from epgs_guard.verdict import KEY

__all__ = ["KEY", "Validated", "log", "needing_extra", "sources_in", "unless_references"]
