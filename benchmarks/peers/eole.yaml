# Settings for Eole. Each run lays one entry over `common`.
# `transformer` and `lstm` have our own models' shapes; `best` scored highest on validation.
common:
  src_vocab: eole/vocab.txt
  share_vocab: true
  src_vocab_size: 100000
  tgt_vocab_size: 100000
  vocab_size_multiple: 1
  seed: 1
  report_every: 10
  data:
    train: {path_src: eole/train.src, path_tgt: eole/train.tgt}
  model:
    hidden_size: 256
    share_embeddings: true
    share_decoder_embeddings: true
    embeddings: {word_vec_size: 256}
  training:
    save_checkpoint_steps: 1000000
    valid_steps: 1000000
    batch_type: tokens
    batch_size_multiple: 1
    bucket_size: 29000
    num_workers: 0
    normalization: tokens
    optim: adamw
    adam_beta2: 0.98
    decay_method: cosine
    max_grad_norm: 1.0
    label_smoothing: 0.1
    dropout: [0.1]
    attention_dropout: [0.0]
    use_amp: true
    self_attn_backend: pytorch
transformer:
  model:
    architecture: transformer
    heads: 4
    transformer_ff: 512
    add_qkvbias: false
    add_ffnbias: true
    embeddings: {position_encoding_type: SinusoidalConcat}
    encoder: {layers: 3}
    decoder: {layers: 1}
  training: {learning_rate: 0.002, param_init_method: normal, param_init: 0.04, weight_decay: 0.1}
lstm:
  model:
    input_feed: 0
    embeddings: {normalize: true, position_encoding_type: null}
    encoder: {encoder_type: brnn, rnn_type: LSTM, layers: 1}
    decoder: {decoder_type: rnn, rnn_type: LSTM, layers: 1, global_attention: general}
  # Here plain bf16 is faster than autocast.
  training: {learning_rate: 0.006, param_init_method: uniform, use_amp: false}
best:
  model:
    input_feed: 1
    share_decoder_embeddings: false
    embeddings: {normalize: true, position_encoding_type: null}
    encoder: {encoder_type: brnn, rnn_type: LSTM, layers: 1}
    decoder: {decoder_type: rnn, rnn_type: LSTM, layers: 1, global_attention: general}
  training: {learning_rate: 0.004, param_init_method: uniform, use_amp: false}
