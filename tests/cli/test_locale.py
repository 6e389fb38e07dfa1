import csv
import subprocess
import sys

from kppo_async import load_result
from tests.doubles import Scripted
from tests.serving import kppo, serving

TEXT = "北京 β ≥ µg 🙂"
ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def test_the_locale_below_is_really_not_utf8():
    found = subprocess.check_output(
        [sys.executable, "-c", "import locale; print(locale.getencoding())"], env=ASCII
    )
    assert b"utf" not in found.lower()


async def test_any_script_survives_a_run_a_resume_and_the_report(tmp_path):
    with (tmp_path / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *((f"问题 {n}?", TEXT) for n in range(30))])
    models = {
        "task_model": Scripted(lambda request: TEXT if TEXT in request.system else "不知道"),
        "optimizer_model": Scripted(lambda _: f"<prompt>* {TEXT}</prompt>"),
    }
    out = tmp_path / "run"
    async with serving(models) as server:
        command = (
            "run",
            tmp_path / "rows.csv",
            "--method=kppo",
            "--kind=short",
            "--out",
            out,
            *server.options,
        )
        for arguments in (
            (*command, "--dry-run"),
            (*command, "--steps=1"),
            (*command, "--steps=2"),
            ("report", out),
        ):
            status, _, said = await kppo(*arguments, env=ASCII)
            assert status == 0, said
    assert (out / "prompt.md").read_text(encoding="utf-8") == f"* {TEXT}"
    assert TEXT in (out / "report.html").read_text(encoding="utf-8")
    assert {(row.final.reply, row.final.score) for row in load_result(out).test_rows} == {(TEXT, 1)}
