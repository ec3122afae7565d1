"""examples/notebook.ipynb in a real kernel."""

import json
import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK_PATH = Path(__file__).parents[3] / "examples" / "notebook.ipynb"
# Writes the address, which contains the token, to a file instead of an output.
PROBE_CELL = """
import json, pathlib
pathlib.Path("probe.json").write_text(json.dumps([view.url, len(selection.steps)]))
ws.show("agents", height=400)
"""


def test_example_notebook_runs_and_saves_no_token(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("JUPYTERHUB_SERVICE_PREFIX", raising=False)
    notebook = nbformat.read(NOTEBOOK_PATH, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(PROBE_CELL))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [
        [output.data["text/html"] for output in cell.outputs if "data" in output] for cell in code_cells
    ]
    expected_texts = (
        "Workspace notebook",
        "2 agents",
        "angular velocity has the higher return",
        "data:image/gif",
        "finding",
        "<iframe",
        "Selection of 240 steps",
        "<table",
        "always right",
        "height:400px",
    )
    for [html], expected_text in zip(outputs, expected_texts, strict=True):
        assert expected_text in html
    url, step_count = json.loads((tmp_path / "probe.json").read_text())
    origin, token = re.match(r"(http://127\.0\.0\.1:\d+)/(\w+)/", url).groups()
    saved_text = nbformat.writes(notebook)
    assert (step_count, saved_text.count(f"{origin}/open/"), token in saved_text) == (240, 2, False)
