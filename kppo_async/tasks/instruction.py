"""The message that puts a row to the task model."""

from .task import Example, Task

CHOICE = (
    "Work out which option is right and explain why. Finish with a line that holds only that option's "
    "letter between answer tags, like so: <answer>LETTER</answer>"
)
LABEL = "Choose one label from this list: {labels}.\nEnd your reply with that label between <answer> tags."
SHORT = "Give one short answer, between <answer> tags."


def instruction_for(task: Task, example: Example) -> str:
    if task.instruction is not None:
        return task.instruction
    if example.choices:
        return CHOICE
    if task.kind == "label":
        return LABEL.format(labels="; ".join(task.labels))
    return SHORT if task.kind == "short" and task.metric is None else ""


def user_message(task: Task, example: Example) -> str:
    return f"{example.text}\n\n{instruction_for(task, example)}".rstrip()
