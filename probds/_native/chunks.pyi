from typing import final

from probds._native.column import Columns

@final
class HeldColumns(Columns): ...
