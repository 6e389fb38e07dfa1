"""The groups of options that commands share, and the TOML file that can supply them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from kppo_async.settings import EditStyle, Filter, RecallBy, Settings

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

_TEXTS = (
    "first_prompt",
    "instruction",
    "input_template",
    *(f"{role}_column" for role in ("question", "answer", "choices", "also", "explanation")),
)


class Option(click.Option):
    def __init__(self, *names: Any, section: str = "Options", **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section

    def type_cast_value(self, ctx: click.Context, value: Any) -> Any:
        value = super().type_cast_value(ctx, value)
        if self.name not in _TEXTS or value is None:
            return value
        return tuple(map(as_typed, value)) if self.multiple else as_typed(value)


def as_typed(argument: str) -> str:
    """In the C locale, Python keeps the bytes of any other script undecoded."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


class SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def _group[Command: Callable[..., Any]](
    section: str, *options: tuple[str, str, dict[str, Any]]
) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for name, text, settings in reversed(options):
            command = click.option(name, cls=Option, section=section, help=text, **settings)(command)
        return command

    return add


def _setting(
    name: str, text: str, kind: Any = int, metavar: str | None = "N"
) -> tuple[str, str, dict[str, Any]]:
    default = getattr(Settings, name.split("/")[0].removeprefix("--").replace("-", "_"))
    return name, text, {"type": kind, "default": default, "show_default": True, "metavar": metavar}


def _read_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is None:
        return
    import difflib
    import json
    import tomllib

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise click.UsageError(f"{path} is not UTF-8 TOML: {error}") from None
    # One file may serve several commands, so each one's options are known keys.
    group = ctx.find_root().command
    assert isinstance(group, click.Group)
    known = {
        option.opts[0].removeprefix("--"): option
        for command in (*group.commands.values(), ctx.command)
        for option in command.params
        if isinstance(option, click.Option) and option.expose_value
    }
    ctx.default_map = {}
    for key, value in table.items():
        if not (option := known.get(key.replace("_", "-"))):
            close = difflib.get_close_matches(key, known, n=1)
            raise click.UsageError(
                f"{path}: unknown key {key!r}." + (f" Did you mean {close[0]!r}?" if close else "")
            )
        if isinstance(value, dict):
            value = [f"{name}={json.dumps(each, default=str)}" for name, each in value.items()]
        if isinstance(value, list) and not option.multiple:
            value = ",".join(map(str, value))
        # As text, so that a value is checked as strictly as on the command line: 2.5 is no number of steps.
        values = [str(each) for each in (value if isinstance(value, list) else [value])]
        ctx.default_map[option.name or key] = values if option.multiple else values[0]


config = click.option(
    "--config",
    type=FILE,
    is_eager=True,
    expose_value=False,
    callback=_read_config,
    help="A TOML file of these options. The command line wins.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="For splits, batches and samples.",
)

data = _group(
    "Data",
    ("--data-dir", "Read built-in tasks from here, not from the Hugging Face Hub.", {"type": FOLDER}),
    *(
        (f"--{split}-size", f"Rows in the {split} split.", {"type": int, "metavar": "N"})
        for split in ("train", "validation", "test")
    ),
    (
        "--similar-to",
        "Built-in tasks train on rows like all evaluation questions (the paper's way), or validation's only.",
        {"type": click.Choice(["evaluation", "validation"]), "default": "evaluation"},
    ),
)
own_data = _group(
    "Your own data",
    (
        "--question-column",
        "Where the name is not a usual one. Repeat it for several inputs. A dotted name is a nested field.",
        {"metavar": "NAME", "multiple": True},
    ),
    (
        "--input-template",
        "Makes the question of any columns, as in '{context} Q: {question}'.",
        {"metavar": "TEXT"},
    ),
    ("--answer-column", "Where the name is not a usual one.", {"metavar": "NAME"}),
    (
        "--choices-column",
        "A column of lists; or repeat it, once for each choice.",
        {"metavar": "NAME", "multiple": True},
    ),
    ("--also-column", "Other accepted answers.", {"metavar": "NAME"}),
    ("--explanation-column", "Evidence for the optimizer.", {"metavar": "NAME"}),
    (
        "--count-from",
        "The number of the first choice, if answers are numbers.",
        {"type": click.IntRange(0, 1), "metavar": "0|1"},
    ),
    (
        "--kind",
        "For rows without choices: short, label, set, number, json, judged or FILE.py:CLASS. Else inferred.",
        {"metavar": "NAME"},
    ),
    (
        "--tolerance",
        "How far a number may be off, as a share of the right answer.",
        {"type": float, "metavar": "X"},
    ),
    ("--reasoning", "Have a label, choice, set or JSON reply give its reasons first.", {"is_flag": True}),
    ("--metric", "Your own scoring: function(example, reply) gives 0 to 1.", {"metavar": "FILE.py:FUNCTION"}),
    ("--instruction", "What follows each question.", {}),
    ("--first-prompt", "Your system prompt. It stays word for word, above what is learned.", {}),
    ("--first-prompt-file", "The same, from a file.", {"type": FILE}),
)


def _model(role: str, about: str) -> list[tuple[str, str, dict[str, Any]]]:
    return [
        (f"--{role}-model", about, {"metavar": "NAME"}),
        (
            f"--{role}-url",
            f"An OpenAI-compatible server. Its key comes from KPPO_{role.upper()}_API_KEY.",
            {"metavar": "URL"},
        ),
        (
            f"--{role}-option",
            "An engine argument, or a field of each request. Repeatable.",
            {"metavar": "KEY=JSON", "multiple": True},
        ),
        (f"--{role}-price", "US dollars per million tokens.", {"metavar": "IN,OUT[,CACHED]"}),
        (
            f"--{role}-concurrency",
            "The most calls in flight. Found by trial if left out.",
            {"type": int, "metavar": "N"},
        ),
    ]


task_model = _group(
    "Models",
    *_model(
        "task",
        "The model to improve: a Hugging Face id, a folder, or PROVIDER:NAME, such as openai: or anthropic:.",
    ),
    _setting("--task-max-tokens", "The longest reply."),
    (
        "--backend",
        "What runs a model in process.",
        {"type": click.Choice(["auto", "vllm", "transformers"]), "default": "auto"},
    ),
)
optimizer_model = _group(
    "Models",
    *_model("optimizer", "The model that writes the knowledge, and judges. The task model if left out."),
    _setting("--optimizer-max-tokens", "The longest reply, on top of any prompt that it has to repeat."),
)
search = _group(
    "Search",
    ("--steps", "T. 60 for KPPO; each baseline has its own default.", {"type": int, "metavar": "N"}),
    _setting("--batch-size", "B, the rows drawn each step."),
    _setting("--window", "K, the latest rows that judge a candidate."),
    _setting("--samples", "M, the candidates for each beam prompt."),
    _setting("--beam-width", "W."),
    _setting("--max-children", "C, for --prune."),
    _setting("--max-imbalance", "F, for --prune.", float, "X"),
    _setting("--max-prompt-tokens", "No prompt grows past this."),
    _setting("--lookahead", "How many later steps kppo-edits runs beside the current one."),
    _setting(
        "--edit-style",
        "Notes from groups of like failures, tagged edits, or the method cards (plain).",
        click.Choice(get_args(EditStyle)),
        None,
    ),
    _setting("--widen/--no-widen", "Take more rows a step for groups and for cards.", bool, None),
    _setting("--temperature", "The optimizer's. Each method has its own default.", float, "X"),
    (
        "--recall/--no-recall",
        "Also try giving each question its nearest training rows.  [default: on for your own data]",
        {"default": None},
    ),
    _setting("--recall-tokens", "The most that recall adds to a question."),
    _setting("--recall-by", "How the nearest rows are found.", click.Choice(get_args(RecallBy)), None),
    _setting(
        "--patience",
        "Stop after so many checks on validation with no new best. 2 for kppo-edits without --steps.",
    ),
    _setting("--early-cancel/--no-early-cancel", "Skip calls that cannot change a decision.", bool, None),
    ("--templates", "NAME.txt files here replace the optimizer's templates.", {"type": FOLDER}),
)
method = _group(
    "Search",
    (
        "--method",
        "One that `kppo methods` lists, or FILE.py:NAME. Else the task's own.",
        {"metavar": "NAME"},
    ),
    ("--prune", "Keep the note tree within C and F.", {"is_flag": True}),
    _setting("--filter", "How KPPO ranks candidates.", click.Choice(get_args(Filter)), None),
    (
        "--method-option",
        "The method's own hyper-parameter. Repeatable.",
        {"metavar": "KEY=VALUE", "multiple": True},
    ),
)
budget = _group(
    "Budget (of one run, over all its sittings)",
    ("--max-tokens", "Of both models.", {"type": int, "metavar": "N"}),
    ("--max-cost", "In US dollars.", {"type": float, "metavar": "X"}),
    ("--max-seconds", "Not counting the loading of models.", {"type": float, "metavar": "X"}),
)
