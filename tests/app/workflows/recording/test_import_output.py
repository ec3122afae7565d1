"""The command, the job and Python report what an import used, ignored and inferred."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from rlvisitor.analysis.importers.base import ImportOptions
from rlvisitor.analysis.importers.summary import ImportNotice
from rlvisitor.app.jobs.requests import ImportRequest
from rlvisitor.app.jobs.tasks import run_task

LOG = "id,episode,t,obs_0,action,reward_total,fuel\n7,0,0,0.5,1,2,9\n8,0,1,0.6,0,3,8\n"
SUMMARY = [
    "Imported from log.csv, as a table",
    "Episodes: split by episode, ordered by t",
    "State: obs_0",
    "Action: action",
    "Reward: none",
    "Also stored: reward_total, fuel",
    "Ignored: id",
]
WARNING = "Named like a reward, but not used as one: reward_total. To use one, pass --reward."
REPEAT_NOTICE = (
    "Already imported as log. Nothing was added. To name it 'other', delete it and import it again."
)


@pytest.fixture
def log_path(tmp_path):
    (path := tmp_path / "log.csv").write_text(LOG)
    return path


def test_command_prints_summary_and_reports_repeated_import(workspace, log_path):
    def run_import(*arguments):
        command = [
            Path(sys.executable).with_name("rlvisitor"),
            "import",
            log_path,
            "--workspace",
            workspace.store.root,
        ]
        return subprocess.run([*command, *arguments], capture_output=True, text=True, check=True)

    first = run_import()
    assert [line.strip() for line in first.stdout.splitlines()[: len(SUMMARY)]] == SUMMARY
    assert first.stderr == f"Warning: log.csv: {WARNING}\n"
    second = run_import("--name", "other", "--json")
    result = json.loads(second.stdout)
    assert result["agents"][0]["pipeline"] == [*SUMMARY, f"Warning: {WARNING}"]
    assert result["already_imported"] == [workspace.agents()[0].id]
    assert result["notices"] == [REPEAT_NOTICE, f"log.csv: {WARNING}"]
    assert REPEAT_NOTICE in second.stderr


def test_python_issues_each_notice_as_a_warning(workspace, log_path):
    with pytest.warns(ImportNotice) as notices:
        workspace.import_(log_path)
        workspace.import_(log_path, name="other")
    assert [str(notice.message) for notice in notices] == [
        f"log.csv: {WARNING}",
        REPEAT_NOTICE,
        f"log.csv: {WARNING}",
    ]
    assert notices[0].filename == __file__


def test_job_result_has_the_first_notice(workspace, log_path):
    assert WARNING in run_task(workspace, ImportRequest(path=str(log_path))).message
    request = ImportRequest(path=str(log_path), options=ImportOptions(name="other"))
    assert REPEAT_NOTICE in run_task(workspace, request).message
