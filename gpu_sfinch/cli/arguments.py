"""The command line. It imports nothing heavy, so that --help answers at once."""

import argparse
import re
from pathlib import Path
from typing import NoReturn

from gpu_sfinch import __version__

_FORMATS = "CSV, JSON, Parquet, NumPy, HDF5, MATLAB, ARFF, LIBSVM, .fvecs and more; - for a pipe"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\nTry '{self.prog} --help'.\n")


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="sfinch", description="Exact FINCH clustering, in batch or on a stream.")
    parser.add_argument("--version", action="version", version=f"sfinch {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, add_options in [
        ("fit", "find the groups in a file, or the clusters on each level", _fit),
        ("stream", "answer each arriving row with its clusters or group; survive crashes", _stream),
        ("report", "write a page that shows a stream's groups, even while it runs", _report),
        ("demo", "stream scikit-learn's handwritten digits", _device),
        ("compile", "compile everything now, as for a container image", lambda parser: None),
        ("doctor", "show what GPU was found, and check it against the CPU", _device),
    ]:
        add_options(commands.add_parser(name, help=summary, description=summary))
    return parser


def _fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", metavar="FILE", nargs="+", help=f"{_FORMATS}. Parquet may be a folder, or several")
    add(
        "-o", "--output", type=Path, metavar="FILE", help="write labels: .npy, .csv, .tsv, .parquet"
    )
    add(
        "-k",
        "--clusters",
        type=_positive,
        metavar="K",
        help="make exactly K groups, or also cut into K clusters",
    )
    add("--groups", action="store_true", help="find one set of groups, in place of the levels")
    add("--report", type=Path, metavar="FILE", help="write a page that shows the groups: .html")
    add("--plot", type=Path, metavar="FILE", help="draw the hierarchy: .png, .svg, .pdf, ...")
    add(
        "--labels",
        metavar="COLUMN",
        help="known classes, to print NMI and ARI: a column, an array of the .npz, or a file",
    )
    _scale(parser)
    _metric(parser, "euclidean")
    _device(parser)
    _reading(parser)
    add = parser.add_argument_group("other rules").add_argument
    add("--cut-rule", choices=["ward", "centroid"], help="how -k merges a level's clusters")
    add("--times", metavar="COLUMN", help="weigh distances by the gap in this column's times")
    add(
        "--duplicates",
        type=float,
        metavar="D",
        help="in place of levels, label the rows that steps of at most D chain together",
    )
    add("--prune-links", action="store_true", help="the older rule of FINCH's published scores")
    add(
        "--linkage",
        choices=["centroid", "conductance", "frechet"],
        default="centroid",
        help="centroid is FINCH's own and the default; the others follow curved shapes",
    )
    add("--alpha", type=float, help="for those: edges weigh d ** (1 - ALPHA); default --alpha=-1")
    add("--neighbors", type=_positive, metavar="N", help="for those: edges from each row")
    add = parser.add_argument_group("large data").add_argument
    add(
        "--recall",
        type=float,
        metavar="SHARE",
        help="be content with this share of true neighbours, such as 0.95",
    )
    add("--memory", metavar="SIZE", help="work within this much memory, such as 2GB")
    add("--scheduler", metavar="ADDRESS", help="search on this Dask cluster")


def _stream(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", default="-", help=f"{_FORMATS}, the default")
    add("--state", type=Path, required=True, metavar="DIR", help="where the stream is kept")
    add("--groups", action="store_true", help="answer with steady groups, and print their news")
    add(
        "--key", metavar="COLUMN", help='a row replaces its key\'s last; {"delete": KEY} deletes it'
    )
    add("--time", metavar="COLUMN", help="each row's time: numbers, or ISO 8601 dates")
    add("--max-age", type=_age, metavar="AGE", help="expire rows by --time: 3600, 90m, 12h or 30d")
    add("--window", type=_positive, metavar="N", help="keep only the newest N rows")
    add("--block", type=_positive, metavar="N", help="most rows taken at once (4096)")
    add("--skip-bad", action="store_true", help="answer a bad line as skipped, and carry on")
    _scale(parser)
    _metric(parser, None)
    _device(parser)
    _reading(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--state", type=Path, required=True, metavar="DIR", help="the folder of sfinch stream")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help="the page: .html")
    add("--texts", metavar="FILE", help="the stream's input, to show each key's text")
    _device(parser)


def _scale(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scale",
        choices=["standard", "robust"],
        help="give every column the same spread: by its standard deviation, or its quartiles",
    )


def _metric(parser: argparse.ArgumentParser, default: str | None) -> None:
    choices = ["euclidean", "cosine"]
    parser.add_argument("--metric", choices=choices, default=default, help="default: euclidean")


def _device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def _reading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "reading", "LIST is names, or numbers from 1: x,y,5-9"
    ).add_argument
    add("--columns", action="append", default=[], metavar="LIST", help="use only these columns")
    add("--exclude", action="append", default=[], metavar="LIST", help="leave these columns out")
    add(
        "--missing",
        choices=["drop", "mean", "median", "zero"],
        help="drop the rows that have empty cells, or fill the cells",
    )
    add(
        "--array", metavar="NAME", help="in a file of several arrays; default: X, or its only table"
    )
    add("--skip", type=_positive, default=0, metavar="N", help="pass over the first N lines")
    add("--encoding", type=_encoding, metavar="NAME", help="of the text, such as cp1252")
    add("--header", action=argparse.BooleanOptionalAction, help="whether a line names the columns")
    add("--delimiter", type=_delimiter, metavar="CHAR", help="a character, tab or space")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _age(text: str) -> float:
    from gpu_sfinch.live.slips import Seconds

    found = re.fullmatch(r"([0-9]{1,20}(?:\.[0-9]+)?)([smhdw]?)", text)
    if not found or float(found[1]) == 0:
        raise argparse.ArgumentTypeError(
            f"expected a number above 0, or one like 30d, not {text!r}"
        )
    return Seconds(float(found[1]) * _SECONDS[found[2]]) if found[2] else float(found[1])


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"there is no text encoding called {name!r}") from None
    return name


def _delimiter(text: str) -> str:
    mark = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(mark) != 1 or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"expected one character, tab or space, not {text!r}")
    return mark
