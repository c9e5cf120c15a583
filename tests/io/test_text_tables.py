import gzip
import json
import random
import re

import numpy as np
import pytest

from gpu_sfinch.io import bulk_csv, lines, sources
from gpu_sfinch.io.table import Options

ROWS = [[1.5, -20.0], [3.0, 4.25], [0.125, 1234.0]]
CLEAN = "name,x,y\nab,1.5,-20\ncd,3,4.25\nef,0.125,1234\n"
BARE = "1.5,-20\n3,4.25\n0.125,1234\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "no header": BARE,
    "no header, text first": CLEAN.partition("\n")[2],
    "tabs": CLEAN.replace(",", "\t").replace("ab", "room 1000000"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": "name   x     y\n  ab 1.5   -20\n  cd 3\t4.25\n  ef 0.125 1234  \n",
    "savetxt": "# x y\n" + BARE.replace(",", " "),
    "R": '"x" "y"\n"1" 1.5 -20\n"2" 3 4.25\n"3" 0.125 1234\n',
    "decimal commas": EUROPEAN,
    "decimal commas, no header": BARE.replace(",", ";").replace(".", ","),
    "decimal commas, spaces": BARE.replace(",", " ").replace(".", ","),
    "decimal commas, quoted": '"1,5",-20\n3,"4,25"\n"0,125",1234\n',
    "CR": EUROPEAN.replace("\n", "\r"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "byte-order mark": BARE.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Latin-1": CLEAN.replace("ab", "é").encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "blank rows": "\n" + CLEAN.replace("\ncd", "\n\n  \n,,\ncd") + "\n\n",
    "title": "Results, 2024\n\n" + CLEAN,
    "padded title": "Results,,\nRows,3,\n,,\n" + CLEAN,
    "title with a quote": '"Results\nof March"\n' + CLEAN,
    "title, spaces": "Results 2024\nx y\n" + BARE.replace(",", " "),
    "title, no header": "Results\n\n" + BARE,
    "Markdown": "|x|y|\n|---|---|\n" + "".join(f"|{x}|{y}|\n" for x, y in ROWS),
    "R, commas": '"x","y"\n"1",1.5,-20\n"2",3,4.25\n"3",0.125,1234\n',
    "R, named rows": "x\ty\nab\t1.5\t-20\ncd\t3\t4.25\nef\t0.125\t1234\n",
    "spaces and one tab": 'x  y  name\n1.5  -20.\t"a b"\n3.0  4.25\t"c d"\n0.125  1234.\t"e"\n',
    "a JSON array": json.dumps(ROWS),
    "a JSON array, indented": json.dumps([{"x": x, "y": y} for x, y in ROWS], indent=2),
    "JSON objects, indented": "".join(json.dumps({"v": row}, indent=2) + "\n" for row in ROWS),
    "word2vec": '3 2\n" 1.5 -20 \ntotal 3 4.25 \n. . . 0.125 1234 \n',
    "GloVe": 'the 1.5 -20\n" 3 4.25\n, 0.125 1234\n',
    "remarks": "# seed 7\n# rows 3 of 9\n" + BARE.replace(",", " "),
    "sep line": "sep=,\n" + BARE,
    "units": CLEAN.replace("y\n", "y\n,m,m\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "empty column": CLEAN.replace("\n", ",\n").replace("y,", "y,notes"),
    "line break in text": CLEAN.replace("cd", '"c\nd, ""e"""'),
    "ids with underscores": CLEAN.replace("ab", "3_1").replace("cd", "3_2").replace("ef", "3_3"),
    "pandas": ",0,1\n0,1.5,-20\n1,3,4.25\n2,0.125,1234\n",
    "pandas, after concat": ",x,y\n0,1.5,-20\n1,3,4.25\n0,0.125,1234\n",
    "JSON arrays": "[1.5,-20]\n\n[3,4.25]\n[0.125,1234]",
    "JSON objects": '{"x":1.5,"y":-20,"t":"a"}\n{"y":4.25,"x":3}\n{"x":"0.125","y":1234}\n',
    "JSON embeddings": "".join(f'{{"ok":true,"v":{row}}}\n' for row in ROWS),
}


@pytest.fixture(params=["by line", "in bulk"])
def save(request, tmp_path, monkeypatch):
    if request.param == "in bulk":
        monkeypatch.setattr(sources, "BULK_BYTES", 0)
        monkeypatch.setattr(sources, "_BLOCK", 1)

    def save(content, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_gives_the_same_rows(save, form):
    assert sources.read_rows(save(SAME[form])).tolist() == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("4.25", "oops"), r"line 3, column 3 \(y\): 'oops' is not a number"),
        (CLEAN.replace("1.5", "oops"), r"line 2, column 2 \(x\): 'oops'"),
        (BARE.replace("1.5", "oops"), "line 1, column 1: 'oops'.*--header"),
        ("name,x\na,oops\nb,2\nc,3\n", r"line 2, column 2 \(x\)"),
        ("x\noops\n2\n3\n", r"line 2, column 1 \(x\)"),
        ("x\ty\nabout 1.5\t2\n3\t4\n5\t6\n", "line 2, column 1.*'about 1.5'"),
        ("x y\nabout 1.5 2\n3 4\n5 6\n", "line 2 has 3 cells"),
        ("a,1\nb,2,3\nc,4,5\n", "line 1 has 2 cells"),
        ("x;y\n1.234;2\n12;3\n", "'1.234' is not a number.*--decimal"),
        ("[\n[1,2],\n[3,4]\n", "row 2 is not valid JSON, or is cut short"),
        ("x,y\nerr,err\n1,2\n3,4\n", "line 2, column 1.*'err'"),
        (",x,y\na,err,bad\nb,1,2\nc,3,4\n", "line 2, column 2.*'err'"),
        ("x,y\nsensor offline\n1,2\n3,4\n", "line 2 has 1 cell"),
        ("err,err\n1,2\n3,4\n", "line 1 may be a row or column names"),
        ("My table\nx y\n1 2\n3 4\n", "line 2.*--skip 1"),
        ("907:0.1 0.2\n915:0.3 0.4\n", "column 1 has numbers inside text"),
        ("a\t1,2,3\nb\t4,5,6\n", "column 1 has numbers inside text"),
        ("a,[0.1,0.2,0.3]\nb,[0.4,0.5,0.6]\n", "column 2 has numbers inside text"),
        ("w,x\n1.5 kg,2\n2.5 kg,3\n", "column 1 .w. has numbers inside text"),
        ("2 2\na 1 2\nb 1 2 3\n" + "c 1 2\n" * 20, "line 3 has 4 cells"),
        ('{"x":{"0":1,"1":2},"y":{"0":3,"1":4}}', "orient='records'"),
        ('{"data":[[1,2],[3,4]]}', "one JSON value with a table inside"),
        ("x,y\n1,a\n2,a\n3,a\n4,5\n", r"line 2, column 2 \(y\)"),
        (CLEAN.replace("1.5", "1_5"), "'1_5' is not a number"),
        (CLEAN.replace("4.25", "").replace("0.125", "NA"), r"(?s)2 empty.*line 3.*--missing"),
        ("1,1\n2,2\n3,\n", "1 empty.*line 3"),
        ("x,y\nNA,NA\n1,2\n3,4\n", "2 empty.*line 2"),
        (CLEAN.replace(",4.25", ""), "line 3 has 2 cells"),
        ("1,2\n3,4,5\n6,7,8\n", "line 1 has 2 cells"),
        (CLEAN.replace("4.25", "4,25"), "line 3 has 4 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells"),
        ("x\n1,5\n2,5\n", "line 2 has 2 cells.*--delimiter"),
        ('x,y\n1,"1,234"\n2,"5,678"\n', "'1,234' is not a number.*--decimal"),
        ("x,y\n1,5%\n2,7%\n", "'5%' is not a number"),
        (EUROPEAN.replace("1234", "1.234"), "line 4, column 3"),
        (CLEAN.replace("cd", '"cd'), "a quote, opened on line 3,"),
        (CLEAN + "Total,4.625,1218.25\n", "line 5 looks like a row of totals"),
        ("0,1\n" + BARE, "line 1 may be a row or column names"),
        ("[1,2]\n[3]\n", "line 2 is not a list of 2"),
        ('{"x":1}\n{"x":2,}\n', "line 2 is not valid JSON"),
        ("[[1,2],[3,4,5]]", "row 1 is not a list of 2"),
        ("", "no rows"),
        ("x,y\n", "no rows"),
        ("a,b\nc,d\n", "no numbers"),
        (bytes(range(256)).replace(b"\1", b"\0" * 9), "not text"),
        (gzip.compress(CLEAN.encode())[:-9], "truncated"),
    ],
)
def test_an_error_names_its_cause(save, content, message):
    with pytest.raises(ValueError, match=message):
        sources.read_rows(save(content))


def test_options_settle_what_is_ambiguous(save):
    def read(content, **options):
        return sources.read_table(save(content), Options(**options)).rows.tolist()

    assert read("0,1\n" + BARE, header=True) == ROWS
    assert read("0,1\n" + BARE, header=False) == [[0, 1], *ROWS]
    assert read("My table\nx y\n1 2\n", skip=1) == [[1, 2]]
    assert read("x\n1,5\n2,5\n", delimiter=";") == [[1.5], [2.5]]
    assert read("1,234\t2\n", decimal=",") == [[1.234, 2]]
    assert read(CLEAN + "Total,1,2\n", exclude=("1",)) == [*ROWS, [1, 2]]


def test_columns_are_selected_by_name_number_or_range(save):
    path = save('a,B,"c,d",e,kind\n1,2,3,4,p\n5,6,7,8,q\n')
    for columns, first in [(("b,4",), [2, 4]), (("c,d", "a"), [3, 1]), (("2-4",), [2, 3, 4])]:
        assert sources.read_table(path, Options(columns=columns)).rows[0].tolist() == first
    table = sources.read_table(path, Options(exclude=("a",), labels="e", keep_text=True))
    assert (table.names, table.classes.tolist()) == (["B", "c,d"], ["4", "8"])
    assert [(name, text[1]) for name, text in table.texts] == [
        ("a", "5"),
        ("e", "8"),
        ("kind", "q"),
    ]
    assert table.notes == ["left out of the features: kind"]
    with pytest.raises(ValueError, match=r"no column is called z.*a, B"):
        sources.read_table(path, Options(columns=("z",)))


@pytest.mark.parametrize("name", ["t*.csv", "t[1].csv", "c1=7/t.csv", "it's; --.csv", "t.csv.gz"])
def test_a_file_name_is_only_a_name(save, name):
    save(BARE + "9,9\n", "t1.csv")
    assert sources.read_rows(save(BARE, name)).tolist() == ROWS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_large_file_is_read_in_bulk_to_the_last_bit(tmp_path, monkeypatch, pack):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(-30, 30, size=(3000, 3))
    lines = ["Title", "", "id;a;b;c", *(f"r;{a!r};{b!r};{c!r}" for a, b, c in X.tolist())]
    path, results, read_bulk = tmp_path / "large.csv", [], bulk_csv.read_bulk
    monkeypatch.setattr(sources, "BULK_BYTES", 0)
    monkeypatch.setattr(bulk_csv, "read_bulk", lambda *given: results.append(read_bulk(*given)))
    path.write_bytes(pack("\r\n".join(lines).replace(".", ",").encode()))
    assert np.array_equal(sources.read_rows(path), X)
    assert np.array_equal(results[0].rows, X)

    lines[2900] = "r;1;word;3"
    path.write_bytes(pack("\r\n".join(lines).replace(".", ",").encode()))
    with pytest.raises(ValueError, match=r"line 2901, column 3 \(b\)"):
        sources.read_rows(path)


def test_random_tables_come_back_and_a_stray_word_never_gets_through(save):
    rng = random.Random(0)
    for _ in range(150 if sources.BULK_BYTES else 15):
        delimiter, decimal = rng.choice([",.", "\t.", " .", ";.", ";,", "\t,", "|."])
        width, has_ids, has_header = rng.randint(2, 4), rng.random() < 0.5, rng.random() < 0.5
        rows = [[rng.randint(-99, 99) / 4 for _ in range(width)] for _ in range(rng.randint(3, 6))]
        cells = [[str(value).replace(".", decimal) for value in row] for row in rows]
        above = [[f"c{at}" for at in range(width)]] * has_header
        title = rng.choice(["", "Our table\n", "Run 7, final\n\n"]) * has_header

        ids = ["id"] * has_ids
        text = title + "".join(delimiter.join(ids + row) + "\n" for row in above + cells)
        assert sources.read_rows(save(text)).tolist() == rows, text

        at = rng.randrange(len(rows))
        cells[at][rng.randrange(width)] = "oops"
        text = title + "".join(delimiter.join(ids + row) + "\n" for row in above + cells)
        line = title.count("\n") + has_header + at + 1
        with pytest.raises(ValueError, match=f"line {line}, column"):
            sources.read_rows(save(text))


def test_any_text_gives_rows_or_a_message(tmp_path):
    rng, path = random.Random(0), tmp_path / "noise.csv"
    pieces = [
        "1",
        "0",
        "2.5",
        "a",
        "NA",
        ",",
        ",",
        ";",
        " ",
        "\t",
        '"',
        "#",
        "# ",
        "\n",
        "\n",
        "\n",
    ]
    pieces += ["[", "]", '{"a":', "}", "[1,2]\n", "1,2\n"]
    for _ in range(1500):
        path.write_text("".join(rng.choices(pieces, k=rng.randint(1, 14))))
        try:
            assert sources.read_rows(path).size
        except ValueError as error:
            assert re.match(r".*noise.csv: (line|row|it|there|(no )?column|\d+ empty)", str(error))


@pytest.mark.parametrize("cells", ["-,-", "n.a.,n.a.", "None,None", "#DIV/0!,#DIV/0!"])
@pytest.mark.parametrize("header", ["", "x,y\n"])
def test_a_first_row_of_placeholders_is_not_taken_for_a_caption(save, header, cells):
    with pytest.raises(ValueError, match=f"line {1 + bool(header)}, column 1.* not a number"):
        sources.read_rows(save(f"{header}{cells}\n{BARE}"))


def test_an_element_that_is_not_there_selects_nothing_else(save):
    path = str(save(SAME["JSON embeddings"]))
    assert sources.read_table(path, Options(columns=("v[1]",))).rows.shape == (3, 1)
    with pytest.raises(ValueError, match=r"no column is called v\[9\]"):
        sources.read_table(path, Options(columns=("v[9]",)))


def test_rows_of_separators_are_counted(save):
    table = sources.read_table(str(save("x,y\n1,2\n3,4\n,\n5,6\n,\n")), Options())
    assert len(table.rows) == 3 and table.notes == ["skipped 2 empty rows, from line 4"]


@pytest.mark.parametrize(("gap", "keep_text"), [("", True), ("NA", False)])
def test_gaps_are_read_in_bulk_and_text_stays_as_it_is(tmp_path, monkeypatch, gap, keep_text):
    monkeypatch.setattr(sources, "BULK_BYTES", 0)
    path = tmp_path / "gaps.csv"
    path.write_text(f"name,x,y,z\nab,1,,\nNA,{gap},2,\n,3,{gap},\ncd,4,5,\n")
    table = sources.read_table(str(path), Options(keep_gaps=True, keep_text=keep_text))
    assert table.lines is None
    assert [texts.tolist() for _, texts in table.texts] == [["ab", "NA", "", "cd"]] * keep_text
    np.testing.assert_array_equal(table.rows, [[1, np.nan], [np.nan, 2], [3, np.nan], [4, 5]])


@pytest.mark.parametrize(("written_meanwhile", "last"), [("", [5, 6]), (".5\n", [3, 4])])
def test_a_line_that_is_still_being_written_waits(tmp_path, monkeypatch, written_meanwhile, last):
    path = tmp_path / "log.csv"
    path.write_text("1,2\n3,4\n5,6")

    def write_on(_seconds):
        with path.open("a") as file:
            file.write(written_meanwhile)

    monkeypatch.setattr(lines.time, "sleep", write_on)
    (block,) = sources.read_blocks(str(path), Options(), 10)
    assert block.rows[-1].tolist() == last
