"""Look up a task: a built-in one by name, or a custom bundle's from its stored definition."""

import json

from ..errors import InputError, require_choice
from ..schemas.task import Task, parse_task_definition
from .builtin import acdc, brats, synapse

DATASETS = {dataset.task.name: dataset for dataset in (synapse.DATASET, acdc.DATASET, brats.DATASET)}
TASKS = {name: dataset.task for name, dataset in DATASETS.items()}

SYNAPSE = synapse.TASK
ACDC = acdc.TASK
BRATS = brats.TASK


def load_task(definition: str) -> Task:
    """Return the task for a bundle's `task_def`: the name of a built-in dataset, or a definition as JSON text."""
    if not definition.startswith("{"):
        require_choice("task_def", definition, TASKS)
        return TASKS[definition]
    try:
        fields = json.loads(definition)
    except ValueError as error:
        raise InputError(f"task_def is not a valid task: {error}.") from error
    return parse_task_definition(fields)
