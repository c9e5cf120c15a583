"""word2vec's and GloVe's text: a word, which may be a quote or a comma, and then its numbers."""

import re
from collections.abc import Iterable, Iterator, Sequence

from gpu_sfinch.io.cells import NUMBER
from gpu_sfinch.io.fields import Field, Kind
from gpu_sfinch.io.layout import WHITESPACE, Layout, Record

_SHAPE = re.compile(r"\d+ (\d{1,6})\s*")  # word2vec's first line
_WORD_AND_NUMBERS = re.compile(r"([^ \t]+)((?: [-+]?[\d.]++(?:e[-+]?\d+)?)++) ?\n?")
_FEWEST_NUMBERS = 16  # with fewer, and only ordinary words, it is an ordinary table


class WordLayout(Layout):
    def split(self, lines: Iterable[str], before: int) -> Iterator[Record]:
        for number, line in enumerate(lines, start=before + 1):
            cells = line.rstrip(" \n").rsplit(" ", len(self.fields) - 1) if line.strip() else []
            if cells and " " in cells[0] and NUMBER.fullmatch(cells[0].rpartition(" ")[2]):
                cells = line.split()  # not a word with spaces in it, but a number too many
            yield number, cells


def find_word_layout(sample: Sequence[str]) -> WordLayout | None:
    shape = _SHAPE.fullmatch(sample[0])
    lines = sample[bool(shape) :]
    found = [match for match in map(_WORD_AND_NUMBERS.fullmatch, lines) if match]
    if not found or found[0].string is not lines[0] or len(found) < 0.9 * len(lines):
        return None
    length, words = found[0][2].count(" "), [match[1] for match in found]
    if shape:
        is_meant = int(shape[1]) == length > 1
    else:
        has_marks = any(word[0] == '"' and word.count('"') == 1 for word in words) or "," in words
        n_plain = sum(not any(map(str.isdigit, word)) for word in words)
        is_meant = (has_marks or length >= _FEWEST_NUMBERS) and 2 * n_plain > len(words)
        is_meant &= "." in found[0][2]  # not a header that numbers its columns
    if not is_meant:
        return None
    fields = [Field("", 1, Kind.TEXT), *(Field("", at + 2) for at in range(length))]
    return WordLayout(fields, len(found), skip=int(bool(shape)), delimiter=WHITESPACE)
