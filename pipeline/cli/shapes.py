"""`pairloom shapes`: tensor shapes for one training batch in the model of params.yaml."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import partial

import torch
from torch import Tensor, nn

from pipeline.models.batch import Batch
from pipeline.models.dropout import Dropout
from pipeline.reporting.document import Cell, Document, Section, Table, Text
from pipeline.tokenization.vocabulary import Vocabulary
from pipeline.training.batches import DataCursor
from pipeline.training.loss import compute_batch_loss
from pipeline.training.run import set_up_training
from pipeline.workspace.schema import Params

_POSITIONS_PER_TABLE = 8
_CANDIDATE_BATCH_COUNT = 20


@torch.no_grad()
def build_shapes_document(params: Params) -> Document:
    """Run one batch through an untrained model built from `params`, and tabulate the shapes."""
    setup = set_up_training(params.model, params.train)
    model = setup.model.cpu().eval()
    batches = (batch for batch, _ in setup.shards.iter_batches(DataCursor()))
    # A short batch with some padding shows the mask best.
    batch = min(
        (next(batches) for _ in range(_CANDIDATE_BATCH_COUNT)),
        key=lambda candidate: (
            bool(candidate.valid_BT.all()),
            abs(candidate.tgt_ids_BT.shape[1] - _POSITIONS_PER_TABLE),
        ),
    )
    loss = compute_batch_loss(model, batch, params.train.loss)
    tensors = [
        *vars(batch).items(),
        ("decoder_input_BT", batch.decoder_input_BT),
        ("valid_BT", batch.valid_BT),
    ]

    with _record_outputs(model.encoder, "encoder", tensors):
        encoder_output = model.encoder(batch.src_ids_BS, batch.src_valid_len_B)
    with _record_outputs(model.decoder, "decoder", tensors):
        decoder_output, _ = model.decoder(
            batch.decoder_input_BT, model.decoder.init_state(encoder_output)
        )
    decoder_output = decoder_output.select_positions(batch.positions_N)
    tensors += [
        ("head input_NH", decoder_output.features),
        ("head log_probs_NV", model.head.compute_log_probs(decoder_output)),
        (f"loss ({loss:.2f} before training)", loss),
    ]
    (row_count, source_length), target_length = batch.src_ids_BS.shape, batch.tgt_ids_BT.shape[1]
    legend = (
        f"B = {row_count} rows, S = {source_length} source positions, "
        f"T = {target_length} target positions, N = {len(batch.positions_N)} valid targets, "
        f"V = {len(setup.vocabularies.target)}."
    )
    if params.model.kind == "rnn":
        legend += " Recurrent layers put positions first, then rows."
    table = Table(
        ["Tensor", "Shape"], [[name, str(list(tensor.shape))] for name, tensor in tensors]
    )
    sections = [
        Section("Along one batch", legend, [table]),
        _build_row_section(batch, setup.vocabularies.target),
    ]
    return Document(
        f"The {params.model.kind} model, with the {params.model.head} head", (), sections
    )


@contextmanager
def _record_outputs(
    root: nn.Module, prefix: str, tensors: list[tuple[str, Tensor]]
) -> Iterator[None]:
    def record_output(name: str, module: nn.Module, inputs: object, output: object) -> None:
        tensors.extend(_extract_tensors(name, output))

    with ExitStack() as hooks:
        for name, module in root.named_modules(prefix=prefix):
            if name.count(".") <= 3 and not isinstance(module, Dropout | nn.GRU | nn.LSTM):
                hooks.enter_context(module.register_forward_hook(partial(record_output, name)))
        yield


def _extract_tensors(name: str, value: object) -> Iterator[tuple[str, Tensor]]:
    """Yield the named tensors in a module's output. A tuple's later items are state: skipped."""
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, tuple) and name.endswith("final_BLH"):  # h, and an LSTM's c
        yield from ((f"{name} {part}", tensor) for part, tensor in zip("hc", value, strict=False))
    elif isinstance(value, tuple) and value:
        yield from _extract_tensors(name, value[0])
    elif is_dataclass(value):
        for field, member in vars(value).items():
            yield from _extract_tensors(f"{name} -> {field}", member)


def _build_row_section(batch: Batch, vocabulary: Vocabulary) -> Section:
    row_index = int(batch.tgt_valid_len_B.argmin())
    lines = {
        "decoder input": vocabulary.get_pieces(batch.decoder_input_BT[row_index].tolist()),
        "label": vocabulary.get_pieces(batch.tgt_ids_BT[row_index].tolist()),
        "mask": [str(int(valid)) for valid in batch.valid_BT[row_index]],
    }
    width, tables = batch.tgt_ids_BT.shape[1], []
    for start in range(0, width, _POSITIONS_PER_TABLE):
        positions = range(start, min(width, start + _POSITIONS_PER_TABLE))
        rows: list[list[Cell]] = [
            [label, *(Text(values[position]) for position in positions)]
            for label, values in lines.items()
        ]
        tables.append(Table(["position", *(str(position + 1) for position in positions)], rows))
    note = "Each input is the label before it. The loss counts the positions where the mask is 1."
    return Section("One row of that batch", note, tables)
