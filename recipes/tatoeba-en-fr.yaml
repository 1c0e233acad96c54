# Tatoeba, English to French: 167,130 short pairs.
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
  tatoeba:
    files: [data/downloads/tatoeba/fra-eng.zip]
    use: split
