# JupyterLab's interface, English to French: 3,500 pairs, no network needed.
# Translated by Project Jupyter's volunteer translators. BSD 3-Clause.
languages:
  source: en
  target: fr
downloads:
  starter:
    package: jupyterlab_language_pack_fr_FR
corpora:
  starter:
    files: [data/downloads/starter]
    use: split
