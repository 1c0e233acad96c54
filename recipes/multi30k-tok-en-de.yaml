# Multi30k English to German, as its authors lower-cased and tokenised it. Papers score on this text.
# Elliott, Frank, Sima'an and Specia (2016), from Flickr30K. For research and education.
languages:
  source: en
  target: de
downloads:
  multi30k:
    urls:
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/train.lc.norm.tok.en
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/train.lc.norm.tok.de
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/val.lc.norm.tok.en
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/val.lc.norm.tok.de
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/test_2016_flickr.lc.norm.tok.en
      - https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/tok/test_2016_flickr.lc.norm.tok.de
    sha256:
      train.lc.norm.tok.en: 08925f8e0572bcd5a006702fc5fe20e2d77c6917d4eebd576fc20de6693c2119
      train.lc.norm.tok.de: cb5a23529b65ec2061f1dc446192a9c37382b63cc75f81a0be59d34894b3a505
      val.lc.norm.tok.en: 46573ce391ae227f1c72f873392436a20ef18e0a6d518098cfbd70b77c8572ec
      val.lc.norm.tok.de: 97232bd273eceb7207f689527386a97e4be2616b18ada47576bdaf96c8ae1f00
      test_2016_flickr.lc.norm.tok.en: 5b7f32627cf99eced828311b955dae9800bb52bc8b91cf8b6526829e605b29d2
      test_2016_flickr.lc.norm.tok.de: c6a33d39d48f9f510de147651316cd9d918e09ad0219df734a2f16b6baccacc4
corpora:
  train:
    files: [data/downloads/multi30k/train.lc.norm.tok.en, data/downloads/multi30k/train.lc.norm.tok.de]
    use: train
  val:
    files: [data/downloads/multi30k/val.lc.norm.tok.en, data/downloads/multi30k/val.lc.norm.tok.de]
    use: valid
  test_2016_flickr:
    files: [data/downloads/multi30k/test_2016_flickr.lc.norm.tok.en, data/downloads/multi30k/test_2016_flickr.lc.norm.tok.de]
    use: test
vocab: {size: 6000}
model:
  kind: transformer
  dropout: 0.17
  transformer: {width: 128, feed_forward: 256, encoder_layers: 4, decoder_layers: 3}
train:
  max_steps: 4600
  batch_tokens: 3072
  learning_rate: 0.008
  weight_decay: 0.2
  label_smoothing: 0.1
  consistency: 1.5
decode: {beam: 8, length_penalty: 1.6}
evaluate: {tokenize: none}
