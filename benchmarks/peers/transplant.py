"""Convert pairloom's Transformer weights to Eole's format, so that both search the same model."""

import re
import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from benchmarks.peers.eole import EOLE_WEIGHTS_FILE
from pipeline.models.batch import CPU
from pipeline.models.transformer import compute_sinusoids
from pipeline.storage.layout import WEIGHTS_FILE
from pipeline.tokenization.special_tokens import BOS, EOS, PAD, UNK

_EOLE_NAMES = {
    r"\.layers\.": ".transformer_layers.",
    r"coder\.norm": "coder.layer_norm",
    r"cross_attention\.norm": "precontext_layernorm",
    r"(self_)?attention\.norm": "input_layernorm",
    r"feed_forward\.norm": "post_attention_layernorm",
    r"feed_forward\.up": "mlp.gate_up_proj",
    r"feed_forward\.down": "mlp.down_proj",
    r"cross_attention\.": "context_attn.",
    r"(self_)?attention\.": "self_attn.",
    r"\.query": ".linear_query",
    r"\.(key|value)": r".linear_\1s",
    r"\.output": ".final_linear",
    r"encoder\.embedding": "src_emb.embeddings",
    "head": "generator",
}
_EOLE_SPECIAL_TOKEN_ORDER = [UNK, PAD, BOS, EOS]


def convert_weights_to_eole(bundle: Path, template: Path) -> Path:
    """Return a copy of `template`, an Eole model of equal sizes, with the weights of `bundle`."""
    directory = Path(shutil.copytree(template, bundle.with_name("in-eole"), dirs_exist_ok=True))
    weights = load_file(directory / EOLE_WEIGHTS_FILE)
    for name, weight in load_file(bundle / WEIGHTS_FILE).items():
        for pattern, replacement in _EOLE_NAMES.items():
            name = re.sub(pattern, replacement, name)
        if name.startswith(("src_emb", "generator")):
            weight = torch.cat(
                [weight[_EOLE_SPECIAL_TOKEN_ORDER], weight[len(_EOLE_SPECIAL_TOKEN_ORDER) :]]
            )
        weights[name] = weight.view_as(weights[name])
    weights["tgt_emb.embeddings.weight"] = weights["src_emb.embeddings.weight"].clone()
    for name in ("src_emb.pe.pe", "tgt_emb.pe.pe"):
        position_count, _, width = weights[name].shape
        weights[name] = compute_sinusoids(0, position_count, width, CPU)[:, None]
    save_file(weights, directory / EOLE_WEIGHTS_FILE)
    return directory
