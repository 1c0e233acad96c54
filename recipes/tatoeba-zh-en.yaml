# Tatoeba, Mandarin to English: 24,818 short pairs, with the default settings.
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
