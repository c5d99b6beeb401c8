"""What the solvers share when their data are in this process: a workspace, and validation rows."""

import abc
import copy

from nbmlp.backends.interface import Workspace
from nbmlp.network.description import Network
from nbmlp.network.initialization import Parameters
from nbmlp.training.options import Data, Options, Progress
from nbmlp.training.selection import Rows, is_sparse, reading
from nbmlp.training.tables import bind_data
from nbmlp.training.trainer import Trainer
from nbmlp.training.validation import Judge, Scores, SeparateValidator, Validation, Validator, split


class LocalTrainer(Trainer):
    """Trains on one table. A solver's subclass supplies the plan and the loop."""

    def __init__(
        self,
        network: Network,
        parameters: Parameters,
        progress: Progress,
        data: Data,
        options: Options,
        validation: Validation,
    ) -> None:
        validates = options.early_stopping or bool(validation.data)
        super().__init__(network, parameters, progress, options, validates)
        self.data, self.validation, self.is_sparse = data, validation, is_sparse(data.X)
        self.shapes = tuple(network["parameters"].items())

    @abc.abstractmethod
    def _load(self) -> None:
        """Load the solver's plan, and write whatever inputs only it knows of."""

    def _open_workspace(self, data: Data) -> Workspace:
        workspace = self.options.placement.open(data.X.dtype, self.network["sizes"])
        self.cleanup.callback(workspace.close)
        return reading(data.X, workspace)

    def _prepare(self) -> None:
        self.workspace = self._open_workspace(self.data)
        workspace, network, (scoring, separate) = self.workspace, self.network, self.validation
        self.rows: Rows | None = None  # the training rows, unless they are all of them
        if separate:
            second = self._open_workspace(separate)
            self._validator = SeparateValidator(second, network, separate, scoring)
        elif self.options.early_stopping:
            self.rows, held_out = self._split()
            self._validator = Validator(workspace, network, self.data, held_out, scoring)
        self.n_rows = len(self.data.y if self.rows is None else self.rows)
        self._load()
        bind_data(workspace, self.data)
        workspace.write(network["values"] | self.parameters)
        self.parameters = {}  # the workspace has them, and fresh memory is slow to touch

    def _score_other(self, validator: Judge, weights: Parameters) -> Scores:
        own = self._read_weights()
        self.workspace.write(weights)  # where held-out rows are scored
        scores = super()._score_other(validator, weights)
        self.workspace.write(own)
        return scores

    def _split(self) -> tuple[Rows, Rows]:
        random_state = self.progress["random_state"]
        if self.progress["split"] is None:
            self.progress["split"] = random_state.get_state(legacy=False)
        else:  # replay the first draw, so that no row that was trained on is held out
            random_state = copy.deepcopy(random_state)
            random_state.set_state(self.progress["split"])
        task, fraction = self.network["task"], self.options.validation_fraction
        return split(self.data, task, fraction, random_state)
