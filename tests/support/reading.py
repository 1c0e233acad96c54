def ingest_files(workspace, files, **settings):
    """Ingest `files`, which maps names to content, as one corpus, and return its records."""
    names = [workspace.write_file(name, content) for name, content in files.items()]
    workspace.params = workspace.params | {"corpora": {"own": {"files": names, **settings}}}
    workspace.run_stages(until="ingest")
    return workspace.read_table("ingest/own")


def list_kept_pairs(records):
    usable = records[records.reason.isna() & (records.src != "")]
    return list(zip(usable.src, usable.tgt, strict=True))
