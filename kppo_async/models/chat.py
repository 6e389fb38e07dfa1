"""Turns a request into the token ids of a model's chat template, alike for both in-process back ends."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jinja2 import TemplateError

from kppo_async.errors import InputError
from kppo_async.models.base import Request

_REASONING_MARKS = ("think>", "[THINK]", "<|channel")
_PROBE = "kppo-system-probe"


class Chat:
    """A tokenizer's chat format. `template_options` are template variables, such as `enable_thinking`."""

    def __init__(self, name: str, tokenizer: Any, template_options: dict[str, Any] | None = None) -> None:
        self._tokenizer = tokenizer
        self._options = {
            "add_generation_prompt": True,
            "tokenizer_kwargs": {"verbose": False},
            **(template_options or {}),
        }
        try:
            opening = self._render(tokenize=False, user="?")
        except ValueError as error:
            raise InputError(f"{name} has no chat template: name its instruct or chat variant") from error
        try:
            self._takes_system = _PROBE in self._render(tokenize=False, system=_PROBE, user="?")
        except TemplateError:
            self._takes_system = False
        template = str(getattr(tokenizer, "chat_template", ""))
        # With thinking turned off, a template closes the reasoning itself before the reply begins.
        closed = opening.rstrip().endswith("</think>")
        self._reasons = not closed and any(mark in template for mark in _REASONING_MARKS)
        # One thread keeps requests in their order of arrival, and tokenizers are not all thread-safe.
        self._thread = ThreadPoolExecutor(1, "kppo-tokenizer")

    def tokens(self, request: Request) -> list[int]:
        system, user = request.system, request.user
        if system and not self._takes_system:
            system, user = "", f"{system}\n\n{user}"
        return list(self._render(tokenize=True, system=system, user=user))

    async def encode(self, request: Request) -> list[int]:
        """`tokens`, off the event loop."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self.tokens, request)

    def stop(self, request: Request) -> str | None:
        """The request's stop text, unless it could cut the model's reasoning short."""
        return None if self._reasons else request.stop or None

    def close(self) -> None:
        self._thread.shutdown()

    def _render(self, *, tokenize: bool, user: str, system: str = "") -> Any:
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": user})
        return self._tokenizer.apply_chat_template(
            messages, tokenize=tokenize, return_dict=False, **self._options
        )
