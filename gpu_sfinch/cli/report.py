"""``sfinch report``: a page that shows the groups of a state folder, which it only reads."""

from argparse import Namespace
from pathlib import Path

import gpu_sfinch as gs
from gpu_sfinch.cli.common import check_report, telling_column
from gpu_sfinch.cli.marks import with_marks
from gpu_sfinch.io import sources
from gpu_sfinch.io.table import Options, Selection, counted
from gpu_sfinch.live.ledger import Key
from gpu_sfinch.store import journal, state_folder


def run(arguments: Namespace) -> None:
    check_report(arguments.output, [arguments.texts] if arguments.texts else [])
    if (folder := state_folder.folder_of(arguments.state)) is None:
        raise ValueError(f"{arguments.state} is not the --state folder of an sfinch stream")
    stream = gs.Stream.load(folder, arguments.device)
    if not len(stream):
        raise ValueError(f"the state in {arguments.state} holds no rows")
    keys, found = stream.keys.tolist(), stream.groups()
    texts = _texts(arguments.texts, folder, set(keys)) if arguments.texts else {}
    captions = ["" if key is None else f"{key}{texts.get(key, '')}" for key in keys]
    page = gs.report(found, stream._newest(stream.n_seen), captions if any(captions) else None)
    page.save(arguments.output)
    with_texts = f", {len(texts):,} with their text" * bool(arguments.texts)
    print(f"{counted(len(found.sizes), 'group')} of {counted(len(keys), 'row')}{with_texts}")


def _texts(source: str, folder: Path, keys: set[Key]) -> dict[Key, str]:
    """What to show after each of these keys."""
    with (folder / state_folder.JOURNAL).open("rb") as file:
        start = state_folder.first_record(journal.records(file))
    if not start["key"]:
        raise ValueError("--texts needs a state that was made with --key")
    earlier = Selection(start["columns"], *start["places"])
    options = Options(
        labels=start["key"],
        times=start["time"],
        earlier=earlier,
        is_keyed=True,
        keep_text=True,
        keep_gaps=True,
    )
    texts: dict[Key, str] = {}
    for block in map(with_marks, sources.read_blocks(source, options, 4096)):
        block.texts = [one for one in block.texts if one[0] not in (start["key"], start["time"])]
        if (cells := telling_column(block)) is not None and block.classes is not None:
            pairs = zip(block.classes, cells, strict=True)
            texts |= {key: f": {cell}" for key, cell in pairs if key in keys}
    return texts
