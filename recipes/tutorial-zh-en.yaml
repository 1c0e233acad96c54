# The same corpus as the classic tutorial trains it: words, a GRU without attention.
# By the contributors of tatoeba.org, packaged by www.manythings.org/anki. CC BY 2.0.
# That site replaces its files with each export, so the URL points to a fixed copy.
languages:
  source: zh
  target: en
downloads:
  tatoeba:
    urls:
      - https://raw.githubusercontent.com/tongsun99/nlp-task/dfd704d26d35b027116faac9d36d5d22915eff9b/cmn-eng.zip
    sha256:
      cmn-eng.zip: 4cb20d0f6bff49dd9701d5c57787a83bdc49687454c8912a0f813222c4ee12bc
corpora:
  tatoeba:
    files: [data/downloads/tatoeba/cmn-eng.zip]
    use: split
    columns: [2, 1]
vocab:
  kind: word
  shared: false
  word: {split_punctuation: true}
lengths: {max_source: 50, max_target: 50, overlong: drop}
model:
  head: linear
  rnn: {cell: gru, context: initial, bidirectional: false, embedding: 256, hidden: 512, layers: 1}
train:
  epochs: 20
  batch_sentences: 64
  optimizer: adam
  learning_rate: 0.001
  final_learning_rate: 0.0001
  warmup: 0.0
  label_smoothing: 0.0
  teacher_forcing: {schedule: steps, ratio: 1.0, step: 0.1, every: 5, floor: 0.5}
decode: {beam: 3}
