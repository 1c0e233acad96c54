# The encoder-decoder of Dive into Deep Learning, on its 600 Tatoeba pairs.
# By the contributors of tatoeba.org, packaged by www.manythings.org/anki. CC BY 2.0.
# That site replaces its files with each export, so the URL points to a fixed copy.
languages:
  source: en
  target: fr
downloads:
  tatoeba:
    urls:
      - https://raw.githubusercontent.com/modelexlab/data/adddaf33ac35572bcfeb421efec29435e7ea9332/fra-eng.zip
    sha256:
      fra-eng.zip: 161c93f18da3a7e6df611ed961426613260de8af06ccf8c79c977afe5135ac44
corpora:
  first:
    files: [data/downloads/tatoeba/fra-eng.zip]
    use: train
    rows: [1, 600]
  # The held-out rows are ranges that share no sentence with the first 600, or with each other.
  validation:
    files: [data/downloads/tatoeba/fra-eng.zip]
    use: valid
    rows: [1711, 1810]
  test:
    files: [data/downloads/tatoeba/fra-eng.zip]
    use: test
    rows: [5721, 6120]
clean: {lowercase: true, duplicates: false, max_length_ratio: null, wrong_language: false, misaligned: false}
vocab:
  kind: word
  shared: false
  word: {min_frequency: 2, split_punctuation: true}
lengths: {max_source: 10, max_target: 10, overlong: cut}
model:
  head: linear
  dropout: 0.1
  rnn: {cell: gru, context: fixed, bidirectional: false, embedding: 32, hidden: 32, layers: 2}
train:
  epochs: 300
  batch_sentences: 64
  optimizer: adam
  init: xavier
  learning_rate: 0.005
  final_learning_rate: 0.005
  warmup: 0.0
  loss: padded
  label_smoothing: 0.0
  keep: last
decode: {beam: 1}
evaluate: {lowercase: true}
