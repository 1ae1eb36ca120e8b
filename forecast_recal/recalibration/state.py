"""The state of an adaptive model, as users see it."""

import os
from collections.abc import Mapping, Sequence

from forecast_recal.atomic import refuse_inputs
from forecast_recal.errors import InputError
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.recent_runs import RUN, RecentRuns
from forecast_recal.recalibration.storage import state_file
from forecast_recal.recalibration.storage.state_file import REBUILD, FitName
from forecast_recal.recalibration.variable_model import VariableModel


class State:
    """What an adaptive model needs of the past, from `Model.update` or `load_state`.

    Pass it to `Model.predict` as the `history`. It holds a fixed number of runs, and belongs to one model.

    Examples:
        >>> from forecast_recal import fit, simulate
        >>> forecast, observation = simulate.temperature(times=200, leads=2, stations=1)
        >>> model = fit(forecast[:150], observation, adaptive=True)
        >>> state = model.update(forecast[:-1], observation)
        >>> state = model.update(forecast[-1], observation, state=state)
        >>> model.predict(forecast[-1], history=state).shape
        (2, 1, 20)
    """

    def __init__(self, runs: Mapping[FitName, RecentRuns], files: Sequence[str] = ()) -> None:
        self._runs = dict(runs)
        self._files = tuple(files)  # that its last update read

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to one NetCDF file, whole or not at all.

        Args:
            path: The file. An existing one is replaced, unless the last update read its data from it.
        """
        refuse_inputs(path, self._files)
        state_file.write(self._runs, path)

    def __repr__(self) -> str:
        lines: dict[str | None, str] = {}
        for name, runs in self._runs.items():
            issue = runs.past[RUN].values
            span = " to ".join(times.show(each, name.calendar) for each in (issue[0], issue[-1]))
            lines.setdefault(name.variable, f"{name.variable or 'forecast'!r}: {len(issue)} runs, {span}")
        return "\n".join(["<forecast_recal.State>", *lines.values()])


def load_state(path: str | os.PathLike[str]) -> State:
    """Open a state that `State.save` wrote. No code in the file is run.

    Args:
        path: The file.

    Returns:
        The state, in memory.
    """
    return State(state_file.read(path))


def contents(state: State, models: Sequence[VariableModel]) -> dict[FitName, RecentRuns]:
    """Each fit's runs, if the state is that of these models."""
    if not isinstance(state, State):
        raise InputError(f"The state is a {type(state).__name__}. Give one from update or load_state.")
    own = {FitName.of(fit) for model in models for fit in (model, *model.backups)}
    if not state._runs.keys() <= own:
        raise InputError(f"The state belongs to another model, or to an earlier fit of this one. {REBUILD}")
    return dict(state._runs)
