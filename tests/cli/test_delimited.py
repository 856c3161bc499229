"""Headers, quotes, and the fast path beside the plain one."""

import csv
import io

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds.cli.files import delimited_arrow, tables
from probds.cli.files.blocks import Need
from tests.cli.formats import column, read


@pytest.fixture(params=["plain", "fast"])
def cells(request, saved, monkeypatch):
    monkeypatch.setattr(tables, "_LONG", 0 if request.param == "fast" else 1 << 40)

    def cells(text, name="name", **reading):
        return [cell for cell in column(saved(text), name, need=Need.ORDER, **reading) if cell]

    return cells


@pytest.mark.parametrize(
    "above",
    [
        "Visitors\n",
        "Name\n\n",
        "Visitors by day, name\n",
        "Visitors, by town, and by age\n",
        "Report,2024\n",
        "Exported,2024-05-17T10:05:03Z\n",
        "Report,\n,\n",
        "From:,Ann\nTo:,Bo\n",
        "Report,sales,confidential\n",
        "# made by,export\n# for,all of you\n",
        "Sales report,May 2024\n",
        "sep=,\n",
        '"A title\nof two lines"\n',
        '"An open quote\n',
    ],
)
def test_a_title_stands_above_the_header(cells, above):
    assert cells(above + "id,name\n1,ann\n2,bo\n") == ["ann", "bo"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("below", "last_cells"),
    [
        ("Total,3", ["Total"]),
        ('"Grand Total","3"\n"",""\n\n', ["Grand Total"]),
        (",SUM:\n", []),
        ("\n(2 rows)\n", ["(2 rows)"]),
        ("(2 rows affected)\n", ["(2 rows affected)"]),
        ("```\n", ["```"]),
        pytest.param("Total,3\n" + ("," * 999 + "\n") * 2000, ["Total"], id="many empty rows"),
    ],
)
def test_a_footer_stays_a_row_and_is_noted(cells, capsys, below, last_cells, end):
    found = cells(("name,visits\nann,1\nbo,2\n" + below).replace("\n", end))
    assert found == ["ann", "bo", *last_cells]
    footer = below.strip().splitlines()[0]
    assert f"ends with {footer!r}; if that is a footer" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "name,n\nTotal,1\nann,2\n",
        "name,n\nTotal Energies,1\n",
        "name,n\nann,Total\n",
        "total,name\n",
    ],
)
def test_other_totals_are_no_footer(cells, capsys, text):
    cells(text)
    assert capsys.readouterr().err == ""


def test_a_wider_table_may_have_rows_of_settings_above_it(cells):
    assert cells("Source,WDI,\nUpdated,2024,\n\nname,code,1960,1961\nann,A,1,2\n") == ["ann"]


@pytest.mark.parametrize(
    "above", ["", "Visitors\n", "REPORT\n\n", "Monthly_export\n", "List of visitors\nMay 2024\n\n"]
)
def test_a_title_stands_above_a_single_column(cells, above):
    assert cells(above + "name\nann\nname\n") == ["ann", "name"]


@pytest.mark.parametrize(
    "text",
    [
        "id,kind\n1,a\n2,name\n3,b\n",
        "id,kind\n2,name\n3,b\n",
        "who,kind\nann,name\nbo,b\n",
        "who, kind\nann, name\nbo, b\n",
        "Title\n\nwho;kind\n\nann;a\n\nname;b\n",
        ",kind\n0,name\n1,b\n",
        "who,kind,note\nann,a,x\nbo,name\n",
        "who,kind,note\nann,name,\n",
        "id,kind\n1,a\n2,b,name\n",
        "who,tags\nann,a|name|b\n",
        'who,note\nann,"a\nname,b"\n',
        "who, kind\nann,name\n",
        "# who,kind\nann,name\n",
        ",0\nname,5\nbo,1\n",
        "who,,kind\nann,x,name\n",
        "who,kind\nann,name,\n",
        "kind\nname\nb\n",
        "Kind\nA\nName\nB\n",
        "na,me\n1,2\n",
    ],
)
def test_a_row_of_data_is_never_the_header(cells, text):
    with pytest.raises(click.ClickException, match="has no column 'name'"):
        cells(text)


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("piece", [1, 1 << 20])
def test_a_header_cell_may_hold_a_line_break(cells, separator, piece):
    text = 'Title\n"site\nid",name,"people\r\n(2020)"\n1,ann,7\n'.replace(",", separator)
    found = [cells(text, name, piece=piece) for name in ("site id", "name", "people (2020)")]
    assert found == [["1"], ["ann"], ["7"]]


@pytest.mark.parametrize(
    ("rows", "names"),
    [
        ('1\t"open\tx\n2\tB\tx\n', ['"open', "B"]),
        ('1\t"Weird Al" Y\tx\n2\t12"\tx\n', ['"Weird Al" Y', '12"']),
        ('1\tA\t"open\n2\tB\t"too\n3\tC\tx\n', ["A", "B", "C"]),
        ('1\t"A\t12"\n2\tB\tx\n', ['"A', "B"]),
        ('1\t"A\tx\n2\tB\t12"\n', ['"A', "B"]),
        ('1\t"two\nlines"\tx\n2\tB\tx\n', ["two\nlines", "B"]),
        ('1\tA\t"two\nlines"\n2\t"a ""B"""\t"a\ttab"\n', ["A", 'a "B"']),
        ('1\tA\t"two\nlines\twith a tab"\n', ["A"]),
        ('1\tA\t"a table:\na\tb\tc\nends"\n', ["A"]),
    ],
)
def test_quotes_in_a_tsv_are_text_unless_they_enclose_a_cell(cells, rows, names):
    assert cells("id\tname\tnote\n" + rows) == names
    assert cells('"id\tname\tnote\n' + rows) == names


@pytest.mark.parametrize("between", ["", "2\tB\tx\n", "\n2\tB\n", "2\tB\tx\n4\n"])
def test_quotes_around_rows_of_a_tsv_are_refused_with_a_way_out(cells, between):
    text = f'id\tname\tnote\n1\tA\t"open\n{between}3\tC\t12"\n'
    with pytest.raises(click.ClickException, match=r"lines 2 to \d: .* --format raw-tsv"):
        cells(text)
    assert cells(text, format="raw-tsv") == ["A", *"B" * bool(between), "C"]


def test_files_joined_with_cat_have_one_header(cells):
    assert cells('\ufeff"name",id\nann,1\nname,2\n' * 2) == ["ann", "name"] * 2
    assert cells("name,id\nann,1\n" * 2) == ["ann"] * 2


def test_a_log_that_declares_its_fields_is_a_table(cells):
    log = '#Version: 1.0\n#Fields: date name agent\n2024-05-17 ann "x\n#Remark: a b\n'
    assert cells(log * 2) == ["ann", "ann"]
    with pytest.raises(click.ClickException, match="line 6: the log's fields change"):
        cells(log + log.replace("date name", "name date"))


def test_a_record_without_an_end_is_refused(cells):
    with pytest.raises(click.ClickException, match="line 3: bad quoting"):
        cells('name,id\nann,1\n"bo,2\n' + "cy,3\n" * 100_000)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("delimited") / "table"


def outcome(path, need, long, piece):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_LONG", long)
        patch.setattr(tables, "_PIECE", piece)
        try:
            rows, _, records, skipped = read(path, "c", "a", need=need, piece=piece)
        except click.ClickException as error:
            return error.message
    return [row for row in rows if any(row) or need is Need.RECORDS], records, skipped


CELL = st.text('ac7 é"\t,\n\u00a0', max_size=4)
NEEDS = st.sampled_from([Need.ORDER, Need.RECORDS])
PIECES = st.sampled_from([1, 7, 1 << 20])


@given(st.lists(st.tuples(CELL, CELL, CELL)), st.sampled_from(",;"), NEEDS, PIECES)
def test_what_the_csv_module_writes_is_read_back(scratch, rows, separator, need, piece):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([("a", "b", "c"), *rows])
    scratch.write_bytes(text.getvalue().encode())
    expected = [(c.strip(), a.strip()) for a, _, c in rows if (a + c).strip()]
    for long in (0, 1 << 40):
        assert [row for row in outcome(scratch, need, long, piece)[0] if any(row)] == expected


RAW_CELL = st.sampled_from(
    [
        "",
        "a",
        "b",
        "c",
        " 7",
        "é\u2003",
        '"q"',
        '"q,"',
        ' "q"',
        '"q" ',
        '"',
        'x"',
        '""',
        '"\n"',
        "\r",
        "\ufeff",
    ]
)
RAW_ROW = st.lists(RAW_CELL, min_size=3, max_size=3) | st.lists(RAW_CELL, max_size=5)


@given(
    st.lists(RAW_ROW, max_size=6),
    st.sampled_from(",\t"),
    st.sampled_from(["\n", "\r\n"]),
    NEEDS,
    PIECES,
)
def test_the_fast_path_reads_any_text_as_the_plain_one(scratch, rows, separator, end, need, piece):
    text = "".join(",".join(row) + end for row in [["a", "b", "c"], *rows])
    scratch.write_bytes(text.replace(",", separator).encode())
    assert outcome(scratch, need, 0, piece) == outcome(scratch, need, 1 << 40, 1 << 20)


def test_a_long_file_goes_through_pyarrow_but_for_its_odd_pieces(saved, monkeypatch):
    results, arrow_block = [], delimited_arrow.arrow_block

    def watched(*arguments):
        results.append(block := arrow_block(*arguments))
        return block

    monkeypatch.setattr(delimited_arrow, "arrow_block", watched)
    lines = [f'{i},"two\r\nlines, {"x" * 200}"\r\n' for i in range(30_000)]
    lines[20_000] = "a,b,c\r\n"
    rows, *_, skipped = read(saved("n,note\r\n" + "".join(lines)), "n", need=Need.ORDER)
    assert (rows, skipped) == ([(str(i),) for i in range(30_000) if i != 20_000], [40_002])
    assert results.count(None) == 1 < len(results) - 4


def test_a_first_cell_past_the_limit_is_refused(saved):
    with pytest.raises(click.ClickException, match="does not start as a table does"):
        column(saved("x" * (17 << 20)), "name")


def test_one_word_above_a_single_column_is_noted(cells, capsys):
    assert cells("Type\nName\nann\n") == ["ann"]
    assert "took line 2 for the header" in capsys.readouterr().err


def test_a_tsv_of_one_column_has_stray_quotes_too(cells):
    assert cells('name\n"Weird Al" Y\nbo\n', format="tsv") == ['"Weird Al" Y', "bo"]
    with pytest.raises(click.ClickException, match="raw-tsv"):
        cells('name\n"open\nbo\n12"\n', format="tsv")


@pytest.mark.parametrize(
    "rows", ["1,2,3\n,,\n, ,\n", "1,2,3\n\ufeffa,b,c\n", "1,2,3\n\ufeff4,5,6\n"]
)
def test_the_fast_path_leaves_empty_rows_and_marks_to_the_plain_one(scratch, rows):
    scratch.write_bytes(
        ("a,b,c\n" + "7,8,9\n" * 20_000 + rows).encode()
    )  # past the header's search
    fast, plain = (outcome(scratch, Need.RECORDS, long, 1 << 20) for long in (0, 1 << 40))
    assert fast == plain


def test_bad_utf8_in_any_column_is_refused_by_its_line(cells):
    with pytest.raises(click.ClickException, match="line 20002, is not UTF-8"):
        cells(b"name,note\n" + b"ann,x\n" * 20_000 + b"bo,\xe9\n")
