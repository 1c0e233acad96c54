"""The schema of all of params.yaml. A stage that reads only some sections must not import it."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import UNSPACED_LANGUAGES, Languages, get_base_language
from pipeline.config.load import read_yaml, validate_params
from pipeline.config.sections import SettingsSection
from pipeline.corpus.download import DownloadsSettings, get_file_name
from pipeline.corpus.settings import CorporaSettings, SplitSettings
from pipeline.errors import UserError
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.models.settings import APPROXIMATE_HEADS, ModelSettings
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage import layout
from pipeline.storage.files import Json, flatten_keys
from pipeline.tokenization.settings import VocabSettings
from pipeline.training.settings import TrainSettings
from pipeline.translation.settings import DecodeSettings


class Params(SettingsSection):
    languages: Languages
    downloads: DownloadsSettings
    corpora: CorporaSettings
    split: SplitSettings
    clean: CleanSettings
    vocab: VocabSettings
    lengths: LengthSettings
    shards: ShardSettings
    model: ModelSettings
    train: TrainSettings
    decode: DecodeSettings
    evaluate: EvaluateSettings

    @model_validator(mode="after")
    def _validate_corpora(self) -> Self:
        uses = {corpus.use for corpus in self.corpora.values()}
        if not uses & {"split", "train"}:
            raise ValueError("corpora: nothing to train on. Add one with `use: split` or `train`.")
        if len({name.lower() for name in self.corpora}) < len(self.corpora):
            raise ValueError("corpora: two names differ only in letter case. Rename one.")
        for role, size in (("valid", self.split.valid), ("test", self.split.test)):
            if size not in ("auto", 0) and "split" not in uses:
                raise ValueError(f"split.{role}: no corpus has `use: split`. Set this to auto.")
        has_corpus_named_test = any(
            name.lower() == "test" and corpus.use == "test" for name, corpus in self.corpora.items()
        )
        if has_corpus_named_test and self.split.test not in ("auto", 0):
            raise ValueError("corpora.test: `split.test` makes a set of this name. Rename it.")
        return self

    @model_validator(mode="after")
    def _validate_head_compatibility(self) -> Self:
        for key in ("label_smoothing", "consistency"):
            if self.model.head in APPROXIMATE_HEADS and getattr(self.train, key) not in ("auto", 0):
                raise ValueError(
                    f"train.{key}: this needs the whole vocabulary's scores, which "
                    f"`model.head: {self.model.head}` avoids computing. Set it to auto."
                )
        return self

    @model_validator(mode="after")
    def _validate_data_compatibility(self) -> Self:
        uses = {corpus.use for corpus in self.corpora.values()}
        has_validation_set = "valid" in uses or ("split" in uses and self.split.valid != 0)
        if self.train.patience and not has_validation_set:
            raise ValueError("train.patience: needs validation sentences. Set `split.valid`.")
        for code in (self.languages.source, self.languages.target):
            is_unspaced = get_base_language(code) in UNSPACED_LANGUAGES - {"zh"}
            if self.vocab.kind == "word" and self.vocab.word.segmenter == "auto" and is_unspaced:
                raise ValueError(
                    f"vocab.kind: `word` finds words by spaces, which {code} does not use. Choose "
                    "bpe or, for text that is segmented, set `vocab.word.segmenter` to spaces."
                )
        return self


def load_params() -> Params:
    return validate_params(Params, read_yaml())


def check_inputs(params: Params) -> None:
    """Raise UserError unless every input in `params` exists, or will be downloaded."""
    for name, corpus in params.corpora.items():
        for file in map(Path, corpus.files):
            if message := _find_input_error(file, params.downloads):
                raise UserError(f"{layout.PARAMS}: corpora.{name}.files: {message}")
    if (base := params.train.init_from) and not Path(base, layout.WEIGHTS_FILE).exists():
        raise UserError(
            f"{layout.PARAMS}: train.init_from: {Path(base)} is not a model bundle. Give the path "
            "to a copy of a trained model's directory."
        )


def _find_input_error(file: Path, downloads: DownloadsSettings) -> str | None:
    if layout.RECORDS.resolve().is_relative_to(file.resolve()):
        return f"{file} contains the pipeline's outputs. Move the corpus to a separate directory."
    if not file.is_relative_to(layout.DOWNLOADS) or file == layout.DOWNLOADS:
        hint = "Give a path relative to params.yaml, or an absolute one (~ is not expanded)."
        return None if file.exists() else f"{file} does not exist. {hint}"
    name, *inner_parts = file.relative_to(layout.DOWNLOADS).parts
    if name not in downloads:
        return f"{file} needs `downloads.{name}`. Add that, or keep your files elsewhere."
    file_names = [get_file_name(url) for url in downloads[name].urls]
    if inner_parts and file_names and inner_parts[0] not in file_names:
        return f"`downloads.{name}` does not fetch {inner_parts[0]}, only {', '.join(file_names)}."
    return None


def resolve_settings(params: Params, data_metrics: Json, training_auto: Json) -> Json:
    """Return `params` by dotted key, with each `auto` shown as `auto (VALUE)`.

    The values come from `data_metrics` (data.json) and `training_auto` (`auto` in train.json).
    """
    settings = params.model_dump()
    del settings["model"]["transformer" if params.model.kind == "rnn" else "rnn"]
    resolved = flatten_keys(training_auto) | {
        "vocab.size": "/".join(dict.fromkeys(map(str, data_metrics["vocab_size"].values()))),
        "shards.buckets": data_metrics["buckets"],
    }
    # A run committed by 0.3.0 has no `limits`.
    resolved |= {
        f"lengths.max_{side}": limit for side, limit in data_metrics.get("limits", {}).items()
    }
    for role, sentence_count in data_metrics["held_out"].items():
        has_dedicated_corpus = any(corpus.use == role for corpus in params.corpora.values())
        resolved[f"split.{role}"] = 0 if has_dedicated_corpus else sentence_count
    return {
        key: f"auto ({resolved[key]})" if value == "auto" and key in resolved else value
        for key, value in flatten_keys(settings).items()
    }
