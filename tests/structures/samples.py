"""Every folder's subjects, and their samples. Run as a module, it saves the missing fixtures."""

import importlib
import pickle
from pathlib import Path

from tests.structures.subject import update

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"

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


if __name__ == "__main__":
    for name, make in SAMPLES.items():
        if not (FIXTURES / f"{name}.probds").exists():  # a released fixture never changes
            make().save(FIXTURES / f"{name}.probds")
            (FIXTURES / f"{name}.pickle").write_bytes(pickle.dumps(make()))
