"""Rate limits. Their keys are ordinary values, so scripts on any Redis can share a limit.

No algorithm takes the time to be earlier than what its key records, so a clock that steps back
admits nothing extra.
"""

from probds.commands.modules.limit import bucket, reservations, weighted, window  # noqa: F401
from probds.commands.modules.limit.common import module

__all__ = ["module"]
