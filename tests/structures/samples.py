"""Every folder's subjects, and their samples."""

import importlib
from pathlib import Path

from tests.structures.subject import update

SUBJECTS = {
    subject.cls: subject
    for path in sorted(Path(__file__).parent.glob("*/subjects.py"))
    for subject in importlib.import_module(f"{__package__}.{path.parent.name}.subjects").SUBJECTS
}

SAMPLES = {name: make for subject in SUBJECTS.values() for name, make in subject.samples.items()}

SKETCHES = [subject for subject in SUBJECTS.values() if subject.fill is update]
"""Those that take bare items, with `add(item)` and `update(batch)`."""


def subject_of(structure):
    return next(SUBJECTS[cls] for cls in type(structure).__mro__ if cls in SUBJECTS)


def state(structure):
    return subject_of(structure).state(structure)
