"""`python -m pipeline.cli` runs the commands with a workspace's copy of the code."""

from pipeline.cli.main import main

main()
