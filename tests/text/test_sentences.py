import pytest

from pipeline.text.sentences import pair_sentences


@pytest.mark.parametrize(
    ("src", "tgt", "target_language", "expected_second_target"),
    [
        (
            "I saw him there. Was he alone?",
            "Je l'ai vu là-bas. Était-il seul ?",
            "fr",
            "Était-il seul ?",
        ),
        (
            "The shop opens at 9 today. It is closed at night.",
            "店は9時に開きます。夜は閉まります。",
            "ja",
            "夜は閉まります。",
        ),
    ],
)
def test_aligned_sentences_are_paired(src, tgt, target_language, expected_second_target):
    sources, targets = pair_sentences(src, tgt, ("en", target_language))
    assert " ".join(sources) == src
    assert targets[1:] == [expected_second_target]


@pytest.mark.parametrize(
    ("src", "tgt"),
    [
        ("He came. He saw. He left.", "Il est venu et il a vu. Il est parti."),
        (
            "Stop. The road ahead is closed, so turn back now.",
            "Stop, la route devant vous est fermée. Reculez.",
        ),
        ("Room 12 is free. Room 40 is taken.", "La salle 40 est prise. La salle 12 est libre."),
        ("Paul sings well. Marie dances well.", "Marie danse bien. Paul chante bien."),
        ("Are you ready? We leave soon.", "Nous partons vite. Es-tu prêt ?"),
        (
            "It rained all day. So we met Mr. Dupont at home.",
            "Il pleuvait, donc on a vu M. Dupont à la maison hier soir.",
        ),
        ("One sentence only.", "Une seule phrase."),
    ],
    ids=["counts", "boundary", "numbers", "names", "question", "title", "single"],
)
def test_uncertain_alignment_returns_none(src, tgt):
    assert pair_sentences(src, tgt, ("en", "fr")) is None
