"""Starts and stops a vLLM server on this machine."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from kppo_async.errors import ModelError

_PATIENCE_SECONDS = 600  # a CPU takes minutes to start, or to end the batch that a reset waits behind
_CPU_ARGUMENTS = (
    "--enforce-eager",  # compiling takes minutes
    *("--block-size", "32"),  # the usual 128 tokens would leave short prompts uncached
    # On a CPU, vLLM 0.32 dies when it splits the prompt of a request that samples with a seed.
    *("--no-enable-chunked-prefill", "--max-model-len", "8192", "--max-num-batched-tokens", "8192"),
)
_PRINT_DTYPE = "from kppo_async.models.hardware import cpu_dtype_name; print(cpu_dtype_name())"
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_CPU_KVCACHE_SPACE": "4",
    "VLLM_CPU_NUM_OF_RESERVED_CPU": "0",
    "VLLM_SERVER_DEV_MODE": "1",  # for /reset_prefix_cache
}


def _fetch(url: str, route: str, method: str = "GET") -> bytes | None:
    request = Request(f"{url.rstrip('/').removesuffix('/v1')}/{route}", method=method)
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=_PATIENCE_SECONDS) as response:
            return bytes(response.read())
    except OSError:
        return None


def reset_prefix_cache(url: str) -> bool:
    """False if the server will not. It declines for a moment while aborted calls still hold blocks."""
    for _ in range(20):
        if (reply := _fetch(url, "reset_prefix_cache", "POST")) is None or b"false" not in reply:
            return reply is not None
        time.sleep(0.5)
    return False


@contextmanager
def vllm_server(
    model: str, log: Path, *, python: str = sys.executable, is_rounded: bool = False
) -> Iterator[str]:
    """Gives the server's base URL once it answers. `python` is an interpreter that has vLLM."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1"
    command = [python, "-m", "vllm.entrypoints.openai.api_server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--model", model, "--enable-prefix-caching", "--enable-prompt-tokens-details"]
    command += [
        *_CPU_ARGUMENTS,
        "--dtype",
        subprocess.check_output([python, "-c", _PRINT_DTYPE], text=True).strip(),
    ]
    if is_rounded:
        command += ["--worker-extension-cls", "bench.int8.worker.Extension"]
    log.parent.mkdir(parents=True, exist_ok=True)
    with (
        log.open("wb") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=_ENVIRONMENT | os.environ, start_new_session=True
        ) as server,
    ):
        try:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while _fetch(url, "health") is None:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise ModelError(f"vLLM did not start under {python}: see {log}.")
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()
            with suppress(subprocess.TimeoutExpired):
                server.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)  # its engine and workers
