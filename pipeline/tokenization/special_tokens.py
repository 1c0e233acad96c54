"""The ids that every vocabulary reserves. No input text encodes to PAD, BOS or EOS."""

PAD, BOS, EOS, UNK = 0, 1, 2, 3
# The log-probability that scoring assigns to ids in no training target. Search never emits them.
EXCLUDED_TOKEN_LOG_PROB = -16.0
