"""Run the `clean` stage on a list of pairs."""


def clean_pairs(workspace, pairs, **clean_settings):
    """Return the drop reason of each of `pairs`, or "kept"."""
    workspace.add_corpus(pairs, use="train")
    workspace.set_params(clean=clean_settings)
    workspace.run_stages(until="clean")
    return workspace.read_table("clean/fates").reason.fillna("kept").tolist()
