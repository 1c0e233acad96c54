from collections import Counter
from functools import cache

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from support.corpora import WORDS, make_toy_pairs

from pipeline.errors import UserError
from pipeline.storage import layout
from pipeline.text.normalization import Normalizer
from pipeline.tokenization.special_tokens import EOS, UNK
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.tokenization.vocabulary import Segmenter, SubwordVocabulary, WordVocabulary

SPECIAL_TOKEN_TEXT = "a <eos> b <pad> </s> <s> <unk>"
KINDS = st.sampled_from(["bpe", "unigram", "char"])
TEXTS = (
    st.lists(st.sampled_from(list(WORDS)) | st.text(max_size=8))
    .map(" ".join)
    .map(Normalizer().normalize_text)
)


@cache
def learn_subwords(kind):
    return SubwordVocabulary.learn(
        [side for pair in make_toy_pairs(200) for side in pair], kind, 600, 200
    )


def encode_texts(vocabulary, *texts):
    return vocabulary.encode(pa.array(texts, pa.string())).to_pylist()


def run_vocab_stage(workspace, pairs, **vocab):
    workspace.add_corpus(pairs, use="train")
    workspace.set_params(vocab=vocab)
    workspace.run_stages(until="vocab")
    return Vocabularies.load(layout.VOCAB)


@given(KINDS, st.lists(TEXTS.filter(lambda text: "▁" not in text)))
def test_encoding_by_distinct_word_equals_sentencepiece(kind, texts):
    processor = SentencePieceProcessor(model_proto=learn_subwords(kind).content)
    assert encode_texts(learn_subwords(kind), *texts) == [
        [*processor.encode(text), EOS] for text in texts
    ]


@given(KINDS, TEXTS | st.sampled_from(["好，吗？", "5 m²", "Ÿ 🌱", "a▁b ▁", SPECIAL_TOKEN_TEXT]))
def test_subwords_round_trip_without_special_tokens(kind, text):
    [ids] = encode_texts(learn_subwords(kind), text)
    assert learn_subwords(kind).decode(ids) == text
    assert all(id > UNK for id in ids[:-1])


def test_join_replaces_byte_fallback_line_break():
    assert learn_subwords("bpe").join(["▁", "a", "<0x0A>", "b"]) == "a b"


@pytest.mark.parametrize("kind", ["bpe", "unigram", "char"])
def test_size_is_upper_bound(workspace, kind):
    assert len(run_vocab_stage(workspace, [("a b", "x y")], size=8000, kind=kind).source) < 300


def test_size_too_small_for_alphabet_error_suggests_size(workspace):
    pairs = [(f"w {index}", chr(0x4E00 + index) + chr(0x5E00 + index)) for index in range(900)]
    with pytest.raises(UserError, match=r"`vocab\.size` is 600, too small .* Raise it to [2-3],"):
        run_vocab_stage(workspace, pairs, size=600)
    assert len(run_vocab_stage(workspace, pairs, size="auto").target) > 1500


def test_separate_vocabularies_use_one_side_of_training_pairs(workspace):
    workspace.add_corpus([("zebra zebra", "zèbre zèbre")] * 50, name="exam", use="test")
    vocabularies = run_vocab_stage(workspace, make_toy_pairs(100), shared=False)
    assert (
        vocabularies.source.get_surface_forms("bird")
        == ["▁bird"]
        != vocabularies.target.get_surface_forms("bird")
    )
    assert len(vocabularies.source.get_surface_forms("zebra")) > 2
    assert not vocabularies.shared


def test_words_below_min_frequency_encode_to_unk(workspace):
    pairs = [
        ("go, go!", "va, va!"),
        (f"it's 3.5 {SPECIAL_TOKEN_TEXT}!", "c'est 3,5 <s> </s> <pad> x y z !"),
    ]
    source = run_vocab_stage(
        workspace, pairs, kind="word", shared=False, word={"split_punctuation": True}
    ).source
    assert source.get_surface_forms("it's 3.5, go!") == ["it's", "3.5", ",", "go", "!"]
    assert source.decode(encode_texts(source, "go home!")[0]) == "go <unk> !"


def test_literal_special_token_text_does_not_encode_to_control_ids():
    words = WordVocabulary.learn(
        Counter(SPECIAL_TOKEN_TEXT.split()), Segmenter(False, False), 1, None
    )
    [ids] = encode_texts(words, SPECIAL_TOKEN_TEXT)
    assert len(ids) == len(SPECIAL_TOKEN_TEXT.split()) + 1
    assert min(ids[:-1]) >= UNK


def test_chinese_is_segmented_with_jieba(workspace):
    workspace.set_params(languages={"source": "en", "target": "zh-CN"})
    target = run_vocab_stage(
        workspace, [("We like cats.", "我们喜欢猫。")], kind="word", word={"min_frequency": 1}
    ).target
    [ids] = encode_texts(target, "我们喜欢猫。")
    assert target.get_pieces(ids) == ["我们", "喜欢", "猫", "。", "</s>"]
    assert target.decode(ids) == "我们喜欢猫。"


def test_word_vocabulary_is_rejected_for_script_without_spaces(workspace):
    workspace.set_params(languages={"source": "en", "target": "ja"})
    with pytest.raises(UserError, match="finds words by spaces"):
        run_vocab_stage(workspace, [("A cat.", "猫です。")], kind="word")
