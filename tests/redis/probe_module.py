"""Commands that let a test do inside a server whatever a third party's handler might."""

import json
import random

from probds import commands
from probds.commands import FAST, GROWS, OK, TIMED, Int, Key, Many, Module, Option, Text, ValueType


def dump(notes):
    if "unsavable" in notes:
        raise RuntimeError("these notes cannot be saved")
    return json.dumps(notes).encode()


NOTES = ValueType("a list of notes", dump, json.loads, size=lambda notes: len(json.dumps(notes)))

module = Module("probe", types=[NOTES])

SCOPE = {**vars(commands), "NOTES": NOTES}


def run(db, key, code):
    """Run statements, which may set `reply`."""
    SCOPE.update(db=db, key=key, reply=OK)
    exec(code, SCOPE)
    return SCOPE.pop("reply")


module.command("PROBE.WRITE", flags=GROWS, args=[Key("key"), Text("code")])(run)
module.command("PROBE.READ", args=[Key("key"), Text("code")])(run)


@module.command("NOTE ADD", flags=GROWS | FAST, args=[Key("key"), Text("note", bytes.decode)])
def add_note(db, key, note):
    notes = [*(db.get(key, NOTES) or ()), note]
    db.put(key, NOTES, notes, keep_expiry=True)
    return len(notes)


@module.command("NOTE LIST", args=[Key("key")])
def list_notes(db, key):
    return db.get(key, NOTES)


@module.command("NOTE.TIME", flags=GROWS | TIMED, args=[Key("key"), Int("lifetime")])
def add_time(db, key, lifetime):
    count = add_note(db, key, str(db.now))
    db.expire(key, db.now + lifetime)
    return count


@module.command("NOTE.RANDOM", flags=GROWS, args=[Key("key")])
def add_random(db, key):
    note = str(random.random())
    db.replicate(b"NOTE", b"ADD", key, note.encode())
    return add_note(db, key, note)


@module.command("NOTE.COUNT", args=[Many(Key("key"))])
def count_notes(db, keys):
    return sum(len(db.get(key, NOTES) or ()) for key in keys)


@module.command("NOTE.COPY", flags=GROWS, args=[Key("key")], options=[Option("TO", Key("target"))])
def copy_notes(db, key, *, to):
    db.put(to, NOTES, list(db.get(key, NOTES)))
    return OK
