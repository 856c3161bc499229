"""Declaring, loading, renaming and documenting commands."""

import random
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from probds.cli.serve import build_table
from probds.commands import (
    Choice,
    CommandError,
    CommandTable,
    Engine,
    Flag,
    Float,
    Int,
    Key,
    Many,
    Module,
    OneOf,
    Option,
    Text,
    ValueType,
    reference,
)
from probds.commands.command import OVERRIDABLE
from probds.commands.keyspace import Keyspace
from probds.commands.table import STANDARD, find_module
from probds.hosts.server.server import SERVER_MODULES

ROOT = Path(__file__).parents[2]

demo = Module("demo")


@demo.command(
    "DEMO",
    args=[Key("key"), Float("rate", above=0, below=1), Choice("side", ["LEFT", "RIGHT"])],
    options=[
        Int("COUNT", least=1, most=9),
        OneOf("mode", Flag("NX"), Option("NEAR", Int("x"), Int("y"))),
        Option("INTO", Key("destination"), once=True),
        Option("ITEMS", Many(Text("item"))),
    ],
)
def echo_arguments(db, *values, **named):
    return values, named


@pytest.fixture
def run():
    engine = Engine(CommandTable([demo]))
    return lambda line: engine.execute(*line.split())


def test_a_handler_gets_converted_arguments_and_only_the_options_sent(run):
    values = (b"k", 0.5, "left")
    assert run("demo k .5 Left") == (values, {})
    assert run("DEMO k .5 LEFT count 1 near 3 -4 COUNT 2 items NX a") == (
        values,
        {"count": 2, "mode": ("near", (3, -4)), "items": [b"NX", b"a"]},
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("k .5", "wrong number of arguments for 'demo'"),
        ("k 1 LEFT", "rate must be above 0 and below 1"),
        ("k x LEFT", "not a valid float"),
        ("k .5 UP", "syntax error"),
        ("k .5 LEFT COUNT 10", "count must be from 1 to 9"),
        ("k .5 LEFT NEAR 1", "syntax error"),
        ("k .5 LEFT NX NEAR 1 2", "syntax error"),
        ("k .5 LEFT INTO a INTO b", "syntax error"),
        ("k .5 LEFT WHAT", "syntax error"),
    ],
)
def test_the_grammar_refuses_a_request_before_the_handler_runs(run, words, message):
    with pytest.raises(CommandError, match=message):
        run(f"DEMO {words}")


def test_the_declaration_gives_syntax_arity_and_keys():
    (command,) = demo.commands
    assert command.syntax == (
        "DEMO key rate LEFT|RIGHT [COUNT count] [NX | NEAR x y] [INTO destination] "
        "[ITEMS item [item ...]]"
    )
    assert (command.arity, command.key_range, command.movable_keys) == (-4, (1, 1, 1), True)
    assert command.keys(b"DEMO k .5 LEFT into d ITEMS INTO e".split()) == [b"k", b"d"]


def test_a_clash_loads_nothing_and_a_prefix_avoids_it():
    rival = Module("rival")
    for name in ("FRESH", "GET"):
        rival.command(name)(lambda db: "rival")
    table = CommandTable()
    with pytest.raises(ValueError, match="GET is taken by module strings"):
        table.load(rival)
    assert "FRESH" not in table
    table.load(rival, prefix="my.")
    assert Engine(table).execute("My.Get") == "rival"
    with pytest.raises(ValueError, match="already loaded"):
        table.load(rival, prefix="again.")
    with pytest.raises(ValueError, match="type name zset is taken"):
        table.load(Module("other", types=[ValueType("zset", bytes, bytes, len)]))


def test_renaming_and_disabling_change_one_table_only():
    engine = Engine()
    engine.execute("SET", "k", "v")
    engine.table.rename("get", "fetch")
    engine.table.disable("MEMORY USAGE")
    assert engine.execute("FETCH", "k") == b"v"
    for gone in (["GET", "k"], ["MEMORY", "USAGE", "k"]):
        with pytest.raises(CommandError, match="unknown command"):
            engine.execute(*gone)
    assert Engine().execute("GET", "k") is None
    for name, new_name in (("GET", "X"), ("SET", "DEL"), ("SET", "A\r\nB"), ("SET", "A B")):
        with pytest.raises(ValueError, match=r"no command|taken|cannot name|as many words"):
            engine.table.rename(name, new_name)
    assert "SET" in engine.table


def test_modules_load_by_import_path_and_by_entry_point(tmp_path, monkeypatch):
    (metadata := tmp_path / "plugin-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[probds.modules]\nplugged = {__name__}:demo\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert list(CommandTable(["plugged"])) == list(CommandTable([f"{__name__}:demo"])) == ["DEMO"]


def test_the_reference_in_the_docs_is_current():
    modules = [*map(find_module, STANDARD), *SERVER_MODULES]
    sources = " ".join([*STANDARD, *(m.commands[0].handler.__module__ for m in SERVER_MODULES)])
    assert (ROOT / "docs/commands.md").read_text() == reference.render(modules), (
        f"run: python -m probds.commands.reference {sources} > docs/commands.md"
    )


def test_our_modules_run_in_a_third_party_dispatcher():
    script = ROOT / "examples/own_dispatcher.py"
    assert subprocess.check_output([sys.executable, script], text=True).splitlines() == [
        "visitors: 2",
        "new: [True, True, False]",
        "allowed: [1, 1, 0]",
    ]


def outcome(call, request):
    try:
        return repr(call(Keyspace(), request))
    except CommandError as error:
        return str(error)


def test_the_compiled_shortcut_agrees_with_the_grammar():
    chance, twin = random.Random(1), Module("twin")
    for name, command in CommandTable().items():
        grammar = command.grammar
        twin.command(name, args=grammar.args, options=grammar.options)(lambda db, *a, **k: (a, k))
        command = twin.commands[-1]
        vocabulary = [*grammar.keywords, *b"1 1 1 1 1 1 1 2 0.5 -1 x nx km min".split()]
        for _ in range(300):
            request = [*command.words, *chance.choices(vocabulary, k=chance.randrange(9))]
            assert outcome(command.call, request) == outcome(command._parse_and_call, request)


@pytest.mark.parametrize("page", ["modules.md", "server.md"])
def test_the_code_in_the_manual_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert blocks
    exec("\n".join(blocks), {})


def test_an_option_of_several_words_is_described_by_their_names():
    entries = CommandTable()["ZRANGE"].grammar.describe()
    [limit] = [entry for entry in entries if entry.get("token") == "LIMIT"]
    assert (limit["name"], limit["type"]) == ("offset-count", "block")


FIRST_COMMANDS = set(Path(__file__).with_name("first-commands.txt").read_text().splitlines())


def module_with(*names, called="mine", types=()):
    module = Module(called, types=types)
    for name in names:
        module.command(name, args=[Many(Text("word"), optional=True)])(lambda db, words: "mine")
    return module


def test_every_command_since_the_first_release_gives_way_to_a_users():
    everything = CommandTable([*STANDARD, *SERVER_MODULES])
    later = set(everything) - FIRST_COMMANDS
    assert set(everything) > FIRST_COMMANDS
    assert later == {name for name, command in everything.items() if OVERRIDABLE in command.flags}
    for name in later:
        for own_name in {name, name.split()[0], f"{name.split()[0]} SUB"}:
            mine, standard = module_with(own_name), [*STANDARD, *SERVER_MODULES]
            for modules in [mine, *standard], [*standard, mine]:
                assert Engine(CommandTable(modules)).execute(*own_name.split()) == "mine"


def test_a_later_name_can_be_taken_by_renaming_and_is_then_the_users_to_change():
    table = CommandTable([*STANDARD, module_with("MINE")])
    table.rename("MINE", "GETEX")
    assert Engine(table).execute("GETEX") == "mine"
    table = build_table((f"{__name__}:owner_of_getex",), (("GETEX", "FETCH"),), ("GETSET",))
    assert Engine(table).execute("FETCH") == "mine"
    assert not {"GETEX", "GETSET"} & set(table)


owner_of_getex = module_with("GETEX")


@pytest.fixture
def later_standard(monkeypatch):
    """A standard module as a later release might add it."""
    added = types.ModuleType("probds.commands.modules.newer")
    added.module = Module("newer", types=[ValueType("newtype", bytes, bytes, len)])
    added.module.command("NEW.ADD", flags=OVERRIDABLE)(lambda db: "standard")
    monkeypatch.setitem(sys.modules, added.__name__, added)
    monkeypatch.setattr("probds.commands.table.STANDARD", (*STANDARD, "newer"))
    return added.module


@pytest.mark.parametrize(("name", "type_name"), [("newer", "own"), ("mine", "newtype")])
def test_a_later_standard_module_gives_way_to_a_users(later_standard, name, type_name):
    mine = module_with("OWN", called=name, types=[kind := ValueType(type_name, bytes, bytes, len)])
    assert Engine().execute("NEW.ADD") == "standard"
    for modules in [mine, "newer"], ["newer", mine]:
        table = CommandTable(modules)
        assert (list(table), list(table.by_id)) == (["OWN"], [f"{name}/OWN".encode()])
        assert table.types.keys() == {"string", "zset", type_name}
        assert table.types[type_name] is kind


def test_a_users_file_wins_over_a_later_standard_name(later_standard, tmp_path, monkeypatch):
    assert find_module("newer") is later_standard
    (tmp_path / "newer.py").write_text("from probds.commands import Module\nmodule = Module('own')")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        assert find_module("newer").name == "own"
        assert CommandTable().modules["newer"] is later_standard
    finally:
        del sys.modules["newer"]
