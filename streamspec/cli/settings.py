"""Start a model from the options, or check them against the one that is stored."""

import inspect
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from streamspec.cli.editing import parse
from streamspec.cli.parameters import model_settings
from streamspec.core.estimator import AnyEstimator
from streamspec.core.options import Option, flag
from streamspec.core.registry import Task, get_task, resolve
from streamspec.core.settings import CHANGEABLE_SETTINGS
from streamspec.records.documents import require_tokenizer
from streamspec.solvers.device import choose_device
from streamspec.text.tokenizer import Tokenizer
from streamspec.topics.curation.choices import Edit


@dataclass(frozen=True)
class ModelSettings:
    """The settings that were given. Any other is the stored model's, or else the default."""

    family: str
    method: str | None
    device: str | None
    estimator: dict[str, Any]
    tokenizer: dict[str, Any]
    seeds: tuple[Edit, ...] = ()

    @classmethod
    def pop_from(cls, values: dict[str, Any], family: str) -> Self:
        """Take the model's settings out of the values of the command line."""
        task = get_task(family)
        tokenizer = _pop_given(values, task.tokenizer_settings)
        estimator = _pop_given(values, model_settings(task))
        seeds = [e for text in estimator.pop("seed_topic", ()) for e in parse("--seed-topic", text)]
        method, device = values.pop("method", None), values.pop("device", None)
        try:
            choose_device(device or "cpu", 0)
        except RuntimeError as error:
            raise ValueError(error) from error
        return cls(family, method, device, estimator, tokenizer, tuple(seeds))

    def choose_model(self, stored: AnyEstimator | None) -> AnyEstimator:
        """Return the stored model if the settings agree with it, or without one a new model."""
        model = self._create() if stored is None else self._go_on_from(stored)
        if self.seeds:
            model._edit(self.seeds)
        return model

    def _go_on_from(self, stored: AnyEstimator) -> AnyEstimator:
        self._check(stored)
        changed = {k: v for k, v in self.estimator.items() if k in CHANGEABLE_SETTINGS}
        if not changed:
            return stored
        model = stored.clone(changed)
        model._resume(stored)
        return model

    @property
    def _task(self) -> Task:
        return get_task(self.family)

    def _create(self) -> AnyEstimator:
        name = self.method or next(iter(self._task.methods))
        method = self._task.methods[name]
        cls: type[AnyEstimator] = resolve(method.estimator)
        arguments = self._arguments_for(cls, name) | dict(method.settings)
        if self.device and _takes(cls, "device"):
            arguments["device"] = self.device
        if _takes(cls, "tokenizer"):
            arguments["tokenizer"] = Tokenizer(**self.tokenizer)
        return cls(**arguments)

    def _arguments_for(self, cls: type[AnyEstimator], method: str) -> dict[str, Any]:
        """Return the settings under an estimator's names for them, or refuse one that it lacks."""
        size, methods = self._task.size.name, self._task.methods
        arguments = {
            cls._size_setting if name == size else name: value
            for name, value in self.estimator.items()
        }
        for name in arguments:
            if not _takes(cls, name):
                others = (k for k, m in methods.items() if _takes(resolve(m.estimator), name))
                raise ValueError(
                    f"{flag(name)} does not apply to --method {method}, "
                    f"but only to {', '.join(others)}"
                )
        if self.tokenizer and not _takes(cls, "tokenizer"):
            raise ValueError(f"--method {method} splits at white space, and has no word options")
        return arguments

    def _check(self, model: AnyEstimator) -> None:
        if model.family != self.family:
            raise ValueError(f"the stored model is of {model.family}: use another --state")
        method = _method_of(model, self._task)
        stored = vars(model) | {"method": method}
        wanted: dict[str, Any] = {"method": self.method or method}
        if wanted["method"] == method:
            wanted |= self._arguments_for(type(model), method)
        wanted |= {name: value for name, value in self.estimator.items() if name in stored}
        if _takes(type(model), "tokenizer"):
            tokenizer = require_tokenizer(model)
            stored |= asdict(tokenizer)
            wanted |= asdict(replace(tokenizer, **self.tokenizer))
        differences = [
            f"{name} is {stored[name]!s:.80}, not {value!s:.80}"
            for name, value in wanted.items()
            if value != stored[name] and name not in CHANGEABLE_SETTINGS
        ]
        if differences:
            raise ValueError(
                f"the stored model differs: {'; '.join(differences)}. "
                "Leave those options out, or use another --state"
            )


def _pop_given(values: dict[str, Any], options: Iterable[Option]) -> dict[str, Any]:
    checked = {option.name: option.check(values.pop(option.name, None)) for option in options}
    return {name: value for name, value in checked.items() if value is not None}


def _method_of(model: AnyEstimator, task: Task) -> str:
    """Name the method that makes this model, or else its nearest base class."""
    return next(
        name
        for cls in type(model).__mro__
        for name, method in task.methods.items()
        if resolve(method.estimator) is cls and method.settings.items() <= vars(model).items()
    )


def _takes(cls: type, argument: str) -> bool:
    return argument in inspect.signature(cls).parameters
