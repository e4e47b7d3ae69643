"""Execute the given notebooks in place. One whose data file is absent is left as it is."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

for path in map(Path, sys.argv[1:]):
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    try:
        client.execute(cwd=path.parent)
    except CellExecutionError as error:
        if error.ename != "FileNotFoundError":
            raise
        print(f"{path}: skipped. {error.evalue}")
    else:
        nbformat.write(notebook, path)
        print(f"{path}: executed")
