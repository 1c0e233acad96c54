"""A synthetic language pair that a tiny model learns in seconds."""

import random

WORDS = {
    "red": "rouge", "blue": "bleu", "green": "vert", "cat": "chat", "dog": "chien",
    "bird": "oiseau", "sees": "voit", "likes": "aime", "eats": "mange", "big": "grand",
    "small": "petit", "house": "maison", "tree": "arbre", "water": "eau", "summer": "été",
}  # fmt: skip


def make_toy_pairs(count, seed=0, max_length=7):
    """Return `count` distinct pairs of 2 to `max_length` words, translated word for word."""
    rng, pairs = random.Random(seed), {}
    while len(pairs) < count:
        words = rng.sample(list(WORDS), rng.randint(2, max_length))
        pairs[" ".join(words)] = " ".join(WORDS[word] for word in words)
    return list(pairs.items())


def format_tsv(pairs):
    return "".join("\t".join(pair) + "\n" for pair in pairs)
