"""What must hold of any structure that loads, however strange its bytes were."""

from probds.storage import Stored
from tests.structures.samples import subject_of


def check(structure: Stored) -> None:
    """Use a structure, which changes it. It must round-trip both before and after."""
    assert type(structure).__name__ in repr(structure)
    round_trip(structure)
    subject_of(structure).check(structure)
    round_trip(structure)


def round_trip(structure: Stored) -> None:
    twins = type(structure).from_bytes(structure.to_bytes()), structure.copy()
    assert subject_of(structure).ages(structure) or twins == (structure, structure)
