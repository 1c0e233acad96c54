# Change a value, then run `dvc repro` (or `make repro`). Only what it affects runs again.
# docs/settings.md says more about each key, and how `auto` follows from the corpus.

languages:  # codes such as en, fra or pt-BR
  source: en
  target: fr
downloads:  # into data/downloads/<name>/, from a `package` or from `urls`; {} for none
  starter:
    package: jupyterlab_language_pack_fr_FR
corpora:  # files: a file, archive or directory, or two aligned files; use: split | train | valid | test
  starter:
    files: [data/downloads/starter]
    use: split
split:  # how many distinct sources to hold out from `use: split` corpora
  valid: auto                 # to choose the checkpoint
  test: auto                  # to score the model
  seed: 1                     # selects the held-out sources

clean:  # of training pairs only; false or null turns a filter off
  lowercase: false            # the model then reads and writes lower case
  duplicates: true            # repeats of a pair, whatever their case and spacing
  copies: true                # targets that repeat their source
  broken_encoding: true       # text that was decoded wrongly
  min_letter_share: 0.4       # sides that are mostly digits and symbols
  max_word_length: 50         # letters in one word
  wrong_script: true          # sides in another script
  max_length_ratio: 3.0       # pairs whose length ratio is this factor from the corpus's typical one
  wrong_language: true        # sides that are long enough to identify
  misaligned: true            # pairs whose words do not correspond
  check_corpora: true         # stop if a corpus looks swapped, or shifted by a line

vocab:
  kind: bpe                   # bpe | unigram | word | char
  size: auto                  # an upper bound
  shared: true                # one vocabulary for both languages
  word:                       # for kind: word
    min_frequency: 2          # rarer words become <unk>
    split_punctuation: false  # make each punctuation character a word
    segmenter: auto           # auto (jieba for Chinese) | spaces

lengths:  # in tokens, including EOS; try `pairloom audit --max-len N` first
  max_source: auto            # auto (from 128 up, until `drop` keeps 99% of tokens) | a number | null
  max_target: auto            # the same; null is no limit
  overlong: drop              # drop | cut | cut_keep_eos | split

shards:
  buckets: auto               # length buckets; their edges come from the data

model:
  kind: rnn                   # rnn | transformer
  head: tied                  # tied | linear | nonlinear | fused | copy | adaptive | hierarchical | sampled
  dropout: auto               # from 0 to below 1
  rnn:
    cell: gru                 # gru | lstm
    context: attention        # initial | fixed | attention
    attention: multiplicative # multiplicative | additive
    bidirectional: true       # each encoder direction has half of `hidden`
    embedding: auto           # embedding size
    hidden: auto              # hidden state size
    layers: auto              # depth
    decoder_hidden: null      # null: as `hidden`
    decoder_layers: auto      # as `layers` if that is set, else 1
  transformer:
    width: auto               # model dimension
    heads: 4                  # must divide the width
    feed_forward: auto        # inner size of the feed-forward layer
    encoder_layers: auto      # depth
    decoder_layers: auto      # depth

train:
  init_from: null             # a copied model directory to fine-tune, with its vocabularies
  effort: normal              # quick | normal | thorough: trades time for quality
  epochs: auto                # passes over the training pairs
  max_steps: null             # alone, the length of training; with `epochs`, an upper bound
  batch_tokens: auto          # target tokens in a batch, with padding
  batch_sentences: null       # or count batches in sentences
  optimizer: muon             # muon | adam
  init: standard              # standard | xavier
  learning_rate: auto         # at its peak; with init_from, lower on familiar data
  final_learning_rate: 0.0    # where its linear decay ends
  warmup: 0.08                # fraction of the steps in which it increases
  weight_decay: auto          # decoupled, as in AdamW
  clip_norm: 1.0              # of the gradient; null for no clipping
  loss: token                 # mean by token | sentence | padded
  label_smoothing: auto       # from 0 to below 1
  consistency: auto           # R-Drop weight between two dropout passes; 0 for one pass
  teacher_forcing:
    schedule: constant        # constant | steps | linear | inverse_sigmoid
    ratio: 1.0                # probability of the reference token as input; a schedule starts here
    floor: 0.5                # minimum ratio
    hold: 0                   # epochs before the ratio starts to decay
    step: 0.1                 # for steps: the decrement
    every: 5                  # for steps: epochs between decrements
    k: 5.0                    # for inverse_sigmoid: larger decays later
  validations: 5              # spread evenly over training
  patience: null              # stop after this many validations without improvement
  keep: best                  # best (by validation chrF) | last
  precision: auto             # auto (bf16 where the hardware has it) | fp32
  accumulate: 1               # gradient accumulation: micro-batches per batch, to save memory
  processes: 1                # data-parallel processes under torchrun; one for each GPU
  seed: 1                     # for weights, dropout and batch order

decode:
  search: beam                # beam | sample
  beam: 4                     # 1 is greedy
  length_penalty: 1.0         # higher favours longer output
  n_best: 1                   # more also writes <set>.nbest.tsv
  temperature: 1.0            # for sample: higher is more varied
  top_k: null                 # for sample: only the k likeliest tokens
  top_p: 1.0                  # for sample: nucleus probability mass
  seed: 1                     # for sample
  no_repeat_ngram: null       # block repeated n-grams of this size
  max_length: null            # output tokens; null follows each source's length

evaluate:
  lowercase: false            # ignore letter case
  tokenize: auto              # auto | 13a | intl | zh | ja-mecab | ko-mecab | char | none
  ter: false                  # also report TER, which is slow
  d2l_order: 2                # longest n-gram in the D2L book's sentence BLEU
