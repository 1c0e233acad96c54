# Small files with their expected results, for test_cases.py.
# Each is one corpus with `use: train` and default settings, judged by the ledger.
#   source_language  `en` unless given
#   record_count     rows in the ledger
#   kept_count       rows that are not dropped
#   expected_text    substrings of some kept row, written as `source => target`
#   forbidden_text   substrings of no kept row
#   error            a pattern for the refusal, where the file is ambiguous

# The sides, or the row, are not what was read
- {files: [extra-tab.tsv], target_language: fr, kept_count: 5, forbidden_text: [first and last]}
- {files: [language-row-flips.tsv], target_language: fr, error: 'tsv:3: .* could be a header or a pair'}
- {files: [row-numbers.csv], target_language: id, expected_text: [Good morning => Selamat pagi]}
- {files: [unrelated-files], target_language: fr, error: has no unique counterpart}
- {files: [repeated-msgid.po], target_language: fr, record_count: 4, expected_text: [Open => Ouvert]}
- {files: [typed-cells.xlsx], target_language: fr, forbidden_text: ["00:00:00", "0.5 =>"]}

# Another language, script or region is taken for the target
- {files: [locales], target_language: de, kept_count: 1, expected_text: [Save => Speichern]}
- {files: [xml-lang], target_language: de, kept_count: 1, expected_text: [Save => Speichern]}
- {files: [serbian-scripts.tmx], target_language: sr-Cyrl, kept_count: 6, forbidden_text: [Prodavnica]}

# Structure and inline codes are lost
- {files: [part-translated.sdlxliff], target_language: fr, record_count: 5, kept_count: 4, expected_text: [The bridge is closed. => Le pont est fermé., Le train part], forbidden_text: [ferry]}
- {files: [placeholders.xlf], target_language: fr, kept_count: 1, forbidden_text: [Hello !]}
- {files: [placeholders.tmx], target_language: fr, expected_text: ["Delete {0} files"], forbidden_text: [TomJerry]}
- {files: [line-break.xlf], target_language: de, forbidden_text: [linesecond]}
- {files: [wmt-sgml/minitest-enfr-src.en.sgm, wmt-sgml/minitest-enfr-ref.fr.sgm], target_language: fr, kept_count: 4, expected_text: [Salt & pepper], forbidden_text: [<seg]}
- {files: [octal-escapes.po], target_language: de, forbidden_text: ['\303']}

# A valid file is refused, or one malformed row fails the whole file
- {files: [template-header.po], target_language: de, expected_text: [Save => Speichern]}
- {files: [posix-locale.po], target_language: de, expected_text: [Save => Speichern]}
- {files: [control-char.tmx], target_language: fr, record_count: 4, expected_text: [We open at nine.]}
- {files: [OpenSubtitles-en-pt_br.txt.zip], target_language: pt-BR, kept_count: 2}
- {files: [raramuri/train.es, raramuri/train.tar], source_language: es, target_language: tar, kept_count: 2}

# Text that is not a translation is trained on
- {files: [null-cells.tsv], target_language: fr, kept_count: 5, forbidden_text: ["NULL"]}
- {files: [keys], target_language: fr, forbidden_text: [shop.opening_hours], kept_count: 5, expected_text: [We need more bread. => Il nous faut]}
- {files: [credits.po], target_language: fr, kept_count: 5, forbidden_text: [Prénom, example.org]}
- {files: [hidden-sheet.xlsx], target_language: fr, kept_count: 5, forbidden_text: [est ouvrir]}

# Records get no ledger row, or a common layout is refused
- {files: [variants.tmx], target_language: fr, expected_text: [Le magasin ouvre, La boutique ouvre]}
- {files: [file-named-notice], target_language: fr, record_count: 4}
- {files: [variable-languages.parquet], target_language: fr, kept_count: 5, expected_text: [We need more bread. => Il nous faut plus de pain.]}
