"""The command line on a real model: on vLLM where that is installed, else on transformers."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

from kppo_async import load_result
from tests.serving import ROOT, kppo

DATA = Path(os.environ.get("KPPO_TEST_DATA", ROOT.parent / "shared" / "data"))
pytestmark = [pytest.mark.real, pytest.mark.skipif(not find_spec("torch"), reason="needs the local extra")]


async def test_a_run_reaches_its_result_with_cache_hits(tmp_path):
    task = ("medmcqa-anatomy", "--data-dir", DATA) if (DATA / "medmcqa").exists() else ("demo",)
    status, _, said = await kppo(
        *("run", *task, "--method=kppo", "--prune", "--steps=1", "--out", tmp_path),
        *(
            "--task-model=HuggingFaceTB/SmolLM2-135M-Instruct",
            "--task-max-tokens=24",
            "--optimizer-max-tokens=48",
        ),
        *("--train-size=10", "--validation-size=4", "--test-size=4"),
        env={"KPPO_CACHE_DIR": str(tmp_path / "cache")},
    )
    assert status == 0, said
    result = load_result(tmp_path)
    assert (result.stop_reason, len(result.test_rows)) == ("steps", 4)
    assert result.tokens.optimizer.calls >= 4
    assert result.tokens.optimizer.cached > 0
