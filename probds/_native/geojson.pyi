from typing import final

@final
class Outline: ...
