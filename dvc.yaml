# Each stage's `deps` are its data, then its module, the pinned versions and the packages that it
# imports. DVC does not follow imports, so tests/test_architecture.py checks these lists.
stages:
  guard:
    desc: Stop before DVC deletes a user's file, and keep the corpus out of git
    cmd: python -m stages.guard
    always_changed: true
    outs:
      - data/base_model.json: {persist: true}
      - data/corpus_order.json: {persist: true}

  check:
    desc: Validate all of params.yaml, and that the corpus files exist
    cmd: python -m stages check
    params:
      - params.yaml:
    outs: [data/checked]
    deps: [
      data/base_model.json,
      stages/check.py, constraints.txt, pipeline,
    ]

  base:
    desc: Copy the model to fine-tune, if there is one
    cmd: python -m stages base
    outs: [data/base]
    deps: [
      data/checked, data/base_model.json,
      stages/base.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage,
    ]

  download:  # lists modules, so that editing a reader does not download again
    foreach: ${downloads}
    do:
      desc: Fetch corpus files
      cmd: python -m stages download ${key}
      params: ["downloads.${key}"]
      outs: ["data/downloads/${key}"]
      deps: [
        data/checked,
        stages/download.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
        pipeline/config/load.py, pipeline/config/sections.py, pipeline/config/yaml_file.py,
        pipeline/corpus/download.py, pipeline/storage/files.py, pipeline/storage/layout.py,
        pipeline/storage/outputs.py,
      ]

  ingest:
    foreach: ${corpora}
    do:
      desc: One row for each raw record
      cmd: python -m stages ingest ${key}
      params: [languages, "corpora.${key}"]
      outs: ["data/ingest/${key}"]
      deps: [
        data/checked, "${item.files[0]}", "${item.files[-1]}",
        stages/ingest.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
        pipeline/storage, pipeline/config, pipeline/text, pipeline/corpus,
      ]

  split:
    desc: Hold out validation and test sentences, and mark leaks
    cmd: python -m stages split
    params: [languages, corpora, split]
    outs: [data/records, data/heldout]
    deps: [
      data/ingest,
      stages/split.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/corpus,
    ]

  clean:
    desc: Normalise, filter and deduplicate the training pairs
    cmd: python -m stages clean
    params: [languages, clean]
    outs: [data/clean]
    deps: [
      data/records, data/corpus_order.json, data/base,
      stages/clean.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/corpus, pipeline/cleaning,
    ]

  vocab:
    desc: Learn the vocabularies
    cmd: python -m stages vocab
    params: [languages, vocab]
    outs: [data/vocab]
    deps: [
      data/clean, data/base,
      stages/vocab.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/tokenization,
    ]

  encode:
    desc: Ids and true lengths, uncut
    cmd: python -m stages encode
    outs: [data/encoded]
    deps: [
      data/clean, data/vocab,
      stages/encode.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/tokenization,
    ]

  shard:
    desc: Apply the length policy, and write bucketed Parquet
    cmd: python -m stages shard
    params: [languages, lengths, shards]
    outs: [data/parts, data/shards]
    deps: [
      data/clean, data/encoded, data/vocab,
      stages/shard.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/tokenization, pipeline/sharding,
    ]

  audit:
    desc: The ledger, length distributions and truncation statistics
    cmd: python -m stages audit
    params: [languages, lengths, shards]
    outs: [data/ledger, reports/audit.html]
    metrics:
      - reports/metrics/data.json: {cache: false}
    plots:
      - reports/plots/lengths: {cache: false, x: tokens, y: pairs}
      - reports/plots/buckets.csv: {cache: false, x: up_to, y: rows}
    deps: [
      data/records, data/heldout, data/clean, data/vocab, data/encoded, data/parts, data/shards,
      stages/audit.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/corpus, pipeline/tokenization,
      pipeline/sharding, pipeline/audit, pipeline/reporting,
    ]

  train:
    desc: Train the model
    cmd: python -m stages train
    params: [languages, model, train]
    outs: [model]
    metrics:
      - reports/metrics/train.json: {cache: false}
    plots:
      - reports/plots/training.csv: {cache: false, x: step, y: loss}
      - reports/plots/validation.csv: {cache: false, x: step, y: valid_chrf}
    deps: [
      data/shards/train, data/shards/valid, data/shards/manifest.json, data/heldout/valid,
      data/vocab, data/base,
      stages/train.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/tokenization, pipeline/metrics,
      pipeline/models, pipeline/search, pipeline/training,
    ]

  decode:
    desc: Translate every test set
    cmd: python -m stages decode
    params: [decode]
    outs: [data/decoded]
    deps: [
      model, data/heldout/test,
      stages/decode.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/tokenization, pipeline/models,
      pipeline/search, pipeline/translation,
    ]

  evaluate:
    desc: Scores, overall and by length
    cmd: python -m stages evaluate
    params: [languages, evaluate]
    outs: [data/scored, reports/translations]
    metrics:
      - reports/metrics/test.json: {cache: false}
    plots:
      - reports/plots/bleu_by_length: {cache: false, x: mean_source_tokens, y: bleu}
      - reports/plots/token_accuracy: {cache: false, x: position, y: free}
    deps: [
      data/decoded,
      stages/evaluate.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/metrics, pipeline/evaluation,
    ]

  report:
    desc: One page for people
    cmd: python -m stages report
    params:
      - params.yaml:
    outs: [reports/report.html]
    deps: [
      data/scored, model/model.json, reports/metrics/data.json, reports/metrics/test.json,
      reports/plots/training.csv, reports/plots/validation.csv,
      stages/report.py, constraints.txt, pipeline/errors.py, pipeline/escaping.py,
      pipeline/storage, pipeline/config, pipeline/text, pipeline/corpus, pipeline/cleaning,
      pipeline/tokenization, pipeline/sharding, pipeline/metrics, pipeline/evaluation,
      pipeline/models, pipeline/training, pipeline/translation, pipeline/workspace,
      pipeline/reporting,
    ]
