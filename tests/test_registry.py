"""The registry's tasks and the declared options agree with the code that they stand for."""

import ast
import inspect
from pathlib import Path

import pytest

import streamspec
from streamspec.cli.parameters import DEVICE, learning_options, model_settings
from streamspec.core.options import options_of
from streamspec.core.registry import TASKS, all_tasks, get_task, resolve
from streamspec.daemon.options import RunOptions
from streamspec.records import dates
from streamspec.records.fields import Fields
from streamspec_connectors.files.reader import FORMATS

each_task = pytest.mark.parametrize("family", TASKS)


@each_task
def test_every_import_path_of_a_task_leads_somewhere(family):
    task = get_task(family)
    assert issubclass(resolve(task.fields), Fields)
    assert issubclass(resolve(task.fields), task.field_options)
    for path in (task.question, task.answer, task.description, task.display, task.scorer):
        assert callable(resolve(path))
    assert callable(resolve(task.report.content))
    for method in task.methods.values():
        assert resolve(method.estimator)(**method.settings).family == family


@each_task
def test_the_default_that_help_shows_is_that_of_the_first_estimator_with_the_setting(family):
    task, n_compared = get_task(family), 0
    classes = [resolve(method.estimator) for method in task.methods.values()]
    signatures = [inspect.signature(cls).parameters for cls in (*classes, streamspec.Tokenizer)]
    for option in (*model_settings(task), *task.tokenizer_settings, DEVICE):
        defaults = (each[option.name].default for each in signatures if option.name in each)
        default = None if option.name == "seed_topic" else next(defaults)  # which is a method
        if type(default) in (int, float, str):
            assert type(default)(option.default_text) == default, option.name
            n_compared += 1
    assert n_compared >= 4


@each_task
def test_no_command_has_two_options_of_one_name(family):
    names = [option.name for option in learning_options(get_task(family))]
    assert len(set(names)) == len(names)


def test_the_names_that_checkpoints_store_are_those_of_the_file_format():
    stored = {name: " ".join(options_of(task.field_options)) for name, task in all_tasks().items()}
    assert stored == {
        "topics": "time text embedding",
        "rankings": "time user weight winner loser left right outcome ranking ranks name",
        "ratings": "time user weight item rating name",
        "experts": "time target features ignore categorical",
    }


def test_the_choices_of_the_file_options_are_those_that_the_readers_have():
    options = options_of(RunOptions)
    assert sorted(options["format"].choices) == sorted(FORMATS)
    assert options["date_order"].choices == dates.ORDERS


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"fields": "text"}, TypeError, "no option 'fields'"),
        ({"field": 3}, TypeError, "field is the name of a field"),
        ({"keep": None}, ValueError, "keep must be an integer"),
        ({"decimal": ";"}, ValueError, "--decimal must be one of"),
        ({"announce": "news"}, ValueError, "--announce needs --export"),
        ({"sheet": "first"}, ValueError, "--sheet is for files"),
    ],
)
def test_learn_checks_its_keywords_by_their_declarations(options, error, message):
    with pytest.raises(error, match=message):
        streamspec.learn(streamspec.AnchorTopics(2), [], **options)


def test_type_checkers_see_the_names_that_the_package_exports():
    tree = ast.parse(Path(streamspec.__file__).read_text("utf-8"))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    declared = {a.asname: node.module for node in imports for a in node.names if a.asname}
    assert declared == {name: getattr(streamspec, name).__module__ for name in streamspec.__all__}
