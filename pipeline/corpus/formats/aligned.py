"""Two files, in which line n of one translates line n of the other."""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from pipeline.corpus.formats.base import ReadOptions, create_batch
from pipeline.corpus.input_files import InputFile
from pipeline.corpus.lines import read_lines
from pipeline.errors import UserError
from pipeline.storage.notes import add_note
from pipeline.text.sentence_keys import has_text


def read_files(files: Sequence[InputFile], options: ReadOptions) -> Iterator[pa.Table]:
    """Read `files`: a source file, then its target file, then any further references."""
    source, *targets = files
    if options.corpus.format is None and all(map(has_tab_separated_lines, files)):
        raise UserError(
            f"Most lines of {source.name} and {targets[0].name} contain a tab. Set "
            f"{options.format_key('format')} to `tsv` if each is a table of pairs, or to `aligned`."
        )
    record_count = 0
    for target in targets:
        for batch in _read_pair(source, target, options, reference_offset=record_count):
            record_count += len(batch)
            yield batch


def has_tab_separated_lines(file: InputFile) -> bool:
    head = file.read_head(1 << 16)
    lines = [line.strip() for line in head.replace(b"\0", b"").split(b"\n") if line.strip()]
    return sum(b"\t" in line for line in lines) > len(lines) / 2


def _read_pair(
    source: InputFile, target: InputFile, options: ReadOptions, reference_offset: int
) -> Iterator[pa.Table]:
    blocks = [read_lines(file, options) for file in (source, target)]
    empty_block = pa.array([], pa.string())
    src, tgt = (next(side, empty_block) for side in blocks)
    pair_count = 0
    while row_count := min(len(src), len(tgt)):
        lines = np.arange(pair_count, pair_count := pair_count + row_count) + 1
        reported_file = target if reference_offset else source
        yield create_batch(
            reported_file, lines, src[:row_count], tgt[:row_count], None, reference_offset
        )
        src = src[row_count:] or next(blocks[0], empty_block)
        tgt = tgt[row_count:] or next(blocks[1], empty_block)

    line_counts, has_unpaired_text = [pair_count, pair_count], False
    for side, remainder in enumerate((src, tgt)):
        for block in chain([remainder], blocks[side]):
            line_counts[side] += len(block)
            has_unpaired_text |= bool(has_text(block).any())
    summary = (
        f"{source.name} has {line_counts[0]:,} lines, but {target.name} has {line_counts[1]:,}."
    )
    if has_unpaired_text:
        raise UserError(
            f"{summary} Line n of one must translate line n of the other: look for a missing line, "
            "or a sentence split over two lines."
        )
    if line_counts[0] != line_counts[1]:
        add_note(f"{summary} The extra lines are trailing blank lines, and are not records.")
