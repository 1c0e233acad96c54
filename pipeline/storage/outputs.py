"""Distinguish the files that pairloom wrote in a stage's output from a user's files.

DVC deletes a stage's outputs before it runs the stage. A file there may be deleted only if its name
is one that the stage writes, and its content is known: the journal shows it unchanged since a
stage wrote it, or DVC's cache has a copy. This module uses only the standard library, so that the
`guard` stage starts quickly.
"""

import hashlib
import json
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from pathlib import Path

from pipeline.errors import UserError
from pipeline.storage import layout

_PARTITION = "*.[0-9][0-9][0-9][0-9][0-9].parquet"
_TABLE_FILES = (_PARTITION, "_notes.json")
_VOCABULARY_FILES = (
    "source.model", "target.model", "source.json", "target.json", "normalisation.json",
)  # fmt: skip
_HASH_FILES = ("_checksums.json", "_sentence_hashes.bin")
BUNDLE_FILES = (*_VOCABULARY_FILES, layout.METADATA_FILE, layout.WEIGHTS_FILE, *_HASH_FILES)
_SHARD_FILES = (f"bucket-[0-9][0-9].{_PARTITION}", "empty.parquet", *_HASH_FILES)


def _join_patterns(directories: Iterable[str], patterns: Iterable[str]) -> list[str]:
    return [f"{directory}/{pattern}" for directory in directories for pattern in patterns]


# For each output directory that DVC caches, glob patterns for the files that its stage writes.
# .dvcignore hides all other files there from DVC, so that a forced checkout cannot delete them.
CACHED_OUTPUTS: dict[Path, Iterable[str]] = {
    layout.BASE.parent: ("README", *_join_patterns([layout.BASE.name], BUNDLE_FILES)),
    layout.DOWNLOADS / "*": ("**",),
    layout.INGESTED / "*": _TABLE_FILES,
    layout.RECORDS: _TABLE_FILES,
    layout.HELD_OUT: _join_patterns(["valid", "test"], ["*.parquet", "_sets.json"]),
    layout.CLEAN: (
        *("_notes.json", "normalisation.json", "alignment_thresholds.json"),
        *_join_patterns(["text", "fates"], [_PARTITION]),
    ),
    layout.VOCAB: _VOCABULARY_FILES,
    layout.ENCODED: (_PARTITION,),
    layout.PARTS: (_PARTITION, "_policy.json"),
    layout.SHARDS: ("manifest.json", *_join_patterns(["train", "valid", "test"], _SHARD_FILES)),
    layout.LEDGER: (_PARTITION,),
    layout.MODEL: BUNDLE_FILES,
    layout.TRANSLATIONS: ("*.txt", "*.nbest.tsv"),
    layout.DECODED: ("*.parquet", "*.json"),
    layout.SCORED: ("*.parquet", "details.json"),
}
# The other outputs are small, and may come from git or a merge. Their content identifies them.
_SIGNATURES = {
    layout.CHECKED: rb"\Aok\n\Z",
    layout.BASE_MANIFEST: rb'"init_from"',
    layout.CORPUS_ORDER: rb'"corpora"',
    layout.METRICS / "data.json": rb'"padding_share"',
    layout.METRICS / "train.json": rb'"kept_step"',
    layout.METRICS / "test.json": rb'"bleu_by_length"|\A\{\}\s*\Z',
    layout.PLOTS / "lengths": rb"(?m)^tokens,pairs\b",
    layout.PLOTS / "buckets.csv": rb"(?m)^up_to,rows,",
    layout.PLOTS / "training.csv": rb"(?m)^step,loss,learning_rate,teacher_forcing",
    layout.PLOTS / "validation.csv": rb"(?m)^step,.*valid_perplexity",
    layout.PLOTS / "bleu_by_length": rb"(?m)^source_tokens,mean_source_tokens,",
    layout.PLOTS / "token_accuracy": rb"(?m)^position,forced,free",
    layout.AUDIT_PAGE: rb"<title>Data audit: ",
    layout.REPORT_PAGE: rb"<title>Translation report: ",
}
_PLOTS_BY_SET = (layout.PLOTS / "bleu_by_length", layout.PLOTS / "token_accuracy")
OUTPUT_PATTERNS = (*CACHED_OUTPUTS, *_SIGNATURES)
_SIGNATURE_BYTES = 1 << 16
_DISPOSABLE_NAME = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\.[0-9a-f]{32}\.draft")
_MAX_FILES_NAMED = 5
_MOVE_HINT = "a directory that no stage writes, such as corpus/ or base-model/"

type Journal = dict[str, list[int]]  # a file's size and modification time, by its relative path


def list_outputs(download_names: Iterable[str], corpus_names: Iterable[str]) -> list[Path]:
    """Return every output path in dvc.yaml, for these keys of `downloads` and `corpora`."""
    return [
        *(pattern for pattern in OUTPUT_PATTERNS if pattern.name != "*"),
        *(layout.DOWNLOADS / name for name in download_names),
        *(layout.INGESTED / name for name in corpus_names),
    ]


def _find_enclosing_output(path: Path) -> Path | None:
    """The stage output that is `path` or contains it, with symbolic links resolved."""
    resolved = path.resolve()
    for pattern in OUTPUT_PATTERNS:
        output = pattern.parent if pattern.name == "*" else pattern
        if resolved.is_relative_to(output.resolve()):
            return output
    return None


def refuse_path_in_output(path: Path, description: str) -> None:
    """Raise UserError if a stage would delete `path`. `description` names it in the message."""
    if output := _find_enclosing_output(path):
        raise UserError(
            f"{description}: {path} is in {output}, which the pipeline deletes and rewrites. "
            f"Move it to {_MOVE_HINT}, and give that path."
        )


def refuse_user_files(outputs: Iterable[Path]) -> None:
    """Raise UserError if deleting `outputs` would delete a file that pairloom did not write."""
    paths = [path.as_posix() for output in outputs for path in _find_user_files(output)]
    if paths:
        omitted_count = len(paths) - _MAX_FILES_NAMED
        raise UserError(
            "The pipeline deletes and rewrites its outputs, and these files there are not as "
            f"pairloom wrote them: {', '.join(paths[:_MAX_FILES_NAMED])}"
            + (f" and {omitted_count:,} more" if omitted_count > 0 else "")
            + f". Nothing was deleted. Move them to {_MOVE_HINT}, or delete them, and run again."
        )


def remove_orphaned_outputs(corpus_names: Collection[str]) -> None:
    """Delete what `ingest` wrote for corpora that are no longer listed.

    `split` depends on all of data/ingest, so it would record files that `dvc pull` cannot restore.
    """
    for directory in layout.INGESTED.glob("[!.]*/"):
        if directory.name not in corpus_names and not any(_find_user_files(directory)):
            shutil.rmtree(directory, ignore_errors=True)


def is_cached_output(path: Path) -> bool:
    return any(map(path.full_match, CACHED_OUTPUTS))


def write_journal(output: Path, directory: Path) -> None:
    """Record the files in `directory`, which a stage wrote and is about to rename to `output`."""
    journal = {name: _get_stat(path) for name, path in _walk_files(directory)}
    for name in journal:
        if not _is_expected_name(output, name):  # DVC would silently leave it out of the cache
            raise UserError(
                f"A stage wrote {output / name}. Add that name to CACHED_OUTPUTS in "
                "pipeline/storage/outputs.py, and to .dvcignore."
            )
    _save_journal(output, journal)


def make_scratch_directory() -> Path:
    """Create .pairloom/, which git ignores whatever the workspace's .gitignore says."""
    if not (ignore_file := layout.SCRATCH / ".gitignore").exists():
        layout.SCRATCH.mkdir(exist_ok=True)
        ignore_file.write_bytes(b"*\n")
    return layout.SCRATCH


def _find_user_files(output: Path) -> Iterator[Path]:
    if signature := _SIGNATURES.get(output):
        for _, path in _walk_files(output):
            if not has_signature(path, signature) or _is_renamed_copy(path):
                yield path
        return
    journal, verified = _load_journal(output), {}
    for name, path in _walk_files(output):
        if journal.get(name) == (stat := _get_stat(path)) or _is_base_placeholder(path):
            verified[name] = stat
        elif (
            _is_expected_name(output, name)
            and not _is_renamed_copy(path)
            and _is_in_dvc_cache(path)
        ):
            verified[name] = stat  # DVC restored it; the next check need not hash it again
        else:
            yield path
    if verified and verified != journal:
        _save_journal(output, verified)


def _is_expected_name(output: Path, name: str) -> bool:
    patterns = CACHED_OUTPUTS.get(output) or CACHED_OUTPUTS[output.with_name("*")]
    return any(map(Path(name).full_match, patterns))


def _is_renamed_copy(path: Path) -> bool:
    """Whether a file that is named after a test set or a side has no such set or side."""
    if path.parent == layout.TRANSLATIONS:
        match = re.fullmatch(r"([^.]+)\.(txt|src\.txt|ref\d+\.txt|nbest\.tsv)", path.name)
        return not (match and path.with_name(f"{match[1]}.src.txt").exists())
    if path.parent in _PLOTS_BY_SET:
        return any(
            directory.exists() and not (directory / path.name).exists()
            for directory in _PLOTS_BY_SET
        )
    return path.parent == layout.PLOTS / "lengths" and path.name not in ("source.csv", "target.csv")


def has_signature(path: Path, signature: bytes) -> bool:
    """Whether the regular expression `signature` matches near the start of a file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(re.search(signature, file.read(_SIGNATURE_BYTES)))


def _is_base_placeholder(path: Path) -> bool:
    """Whether this is a link or the README that 0.3.0 left in data/base, and did not cache."""
    return path.parent == layout.BASE.parent and (
        path.name in BUNDLE_FILES
        if path.is_symlink()
        else has_signature(path, rb"\AThe files of `train.init_from` are linked here.\n\Z")
    )


def _walk_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Each file at or under `root` whose deletion would lose data, with its relative path."""
    paths = [directory / name for directory, _, names in root.walk() for name in names]
    for path in sorted(paths) if root.is_dir() else [root]:
        if path.exists() and path.stat().st_size and not _DISPOSABLE_NAME.fullmatch(path.name):
            yield path.relative_to(root).as_posix(), path


def _get_stat(path: Path) -> list[int]:
    stat = path.stat()
    return [stat.st_size, stat.st_mtime_ns]


def _is_in_dvc_cache(path: Path) -> bool:
    if not path.is_file() or not Path(".dvc").is_dir():
        return False
    with path.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    key = Path("files", "md5", md5[:2], md5[2:])
    return (".dvc/cache" / key).exists() or (_get_configured_cache_directory() / key).exists()


@cache
def _get_configured_cache_directory() -> Path:
    from dvc.config import Config  # imported lazily: it doubles the stage's run time

    return Path(Config(".dvc")["cache"].get("dir", ".dvc/cache"))


def _get_journal_path(output: Path) -> Path:
    return layout.SCRATCH / "outputs" / f"{'.'.join(output.parts)}.json"


def _load_journal(output: Path) -> Journal:
    try:
        journal: Journal = json.loads(_get_journal_path(output).read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return journal


def _save_journal(output: Path, journal: Journal) -> None:
    (make_scratch_directory() / "outputs").mkdir(exist_ok=True)
    _get_journal_path(output).write_bytes(json.dumps(journal).encode())
