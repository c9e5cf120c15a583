"""Know a file's format by its first bytes."""

import io
import re

# A format that `sources` has no reader for is named in an error.
_SIGNATURES = {
    ".npy": rb"\x93NUMPY",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "Parquet": rb"PAR1\x15",
    "IDX": rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x20]",
    "HDF5": rb"\x89HDF\r\n",
    "MATLAB 7.3": rb"MATLAB 7\.3 MAT-file",
    "MATLAB": rb"MATLAB 5\.0 MAT-file",
    "Matrix Market": rb"%%MatrixMarket",
    "ARFF": rb"(\xef\xbb\xbf)?(\s|%[^\n]*+)*+(?i:@relation)\s|(?=[\s\S]{4000})(\s|%[^\n]*+)++\Z",
    "LIBSVM": rb"(\s|#[^\n]*+|[-+\d.]++ *\r?\n)*+[-+]?[\d.]++(e[-+]?\d+)?(,\d+)*( qid:\d+)?"
    rb"(([ \t]+(0|[1-9]\d*):[-+\d.e]++)++\s*?(\n|#|\Z)|( \d+:[-+\d.e]++){20})",
    "Arrow or Feather": rb"ARROW1|FEA1|\xff\xff\xff\xff",
    "Avro": rb"Obj\x01",
    "ORC": rb"ORC[\x00-\x1f]",
    "Excel": rb"\xd0\xcf\x11\xe0",
    "pickled Python": rb"\x80[\x02-\x05]",
    "safetensors": rb"[\s\S]{4}\x00{4}\{\"",
    "binary word2vec": rb"\d+ \d+\n\S+ [\s\S]{0,400}[\x00-\x08]",
    "R binary": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "SPSS": rb"\$FL[23]@",
    "Stata": rb"<stata_dta>",
    "NetCDF": rb"CDF[\x01\x02\x05]",
    "SQLite": rb"SQLite format 3",
    "DuckDB": rb"[\s\S]{8}DUCK[\x00-\x7f]\x00",
    "bzip2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "7-Zip": rb"7z\xbc\xaf",
    "tar": rb"[\s\S]{257}ustar",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\x00|MM\x00\*|P[1-6]\s+(#|\d+ \d+\s*\n)",
    "PDF": rb"%PDF-",
    "PLY": rb"ply\r?\nformat ",
    "XML or HTML": rb"(\xef\xbb\xbf)?\s*<(\?xml|(?i:!doctype|html|table))",
    "Git LFS pointer": rb"version https://git-lfs",
    "saved stream": rb"\x89SFINCH\n",
}
FILES_ONLY = (
    *(".npy", "zip", "Parquet", "IDX", "HDF5", "MATLAB 7.3", "MATLAB"),
    *("Matrix Market", "ARFF", "LIBSVM"),
)


def signature(file: io.BufferedReader) -> str | None:
    """The name of the format, or None for a text table."""
    start = file.peek(1)
    return next((name for name, sign in _SIGNATURES.items() if re.match(sign, start)), None)


def refuse_binary(file: io.BufferedReader) -> None:
    """Raise unless the file can be read line by line."""
    name = signature(file)
    if name in FILES_ONLY:
        raise ValueError(f"it is {name} data, which is read from a plain file only")
    if name:
        raise unread(name)


def unread(name: str) -> ValueError:
    return ValueError(
        f"its format ({name}) is not one that is read: save the table as CSV, Parquet or .npy"
    )
