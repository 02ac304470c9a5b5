"""What a trainer writes: checkpoints that resume exactly, the finished model, and its upload."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from accelerate.utils import gather_object
from torch import nn
from transformers import Trainer

from hf_pairs.data.writing import write_json
from hf_pairs.errors import InputError, Interrupted, setting
from hf_pairs.publishing import hub
from hf_pairs.publishing.access import resolve_repository
from hf_pairs.publishing.card import model_card
from hf_pairs.publishing.export import export
from hf_pairs.publishing.staging import holds_our_model, staging
from hf_pairs.reports.page import render_report
from hf_pairs.reports.run import Evidence, Results, Run, Settings
from hf_pairs.training import checkpoints, folders
from hf_pairs.training.arguments import Arguments
from hf_pairs.training.callbacks import Guard, diverged
from hf_pairs.training.signals import Signals
from hf_pairs.training.state import RunState

logger = logging.getLogger(__name__)


class SavingTrainer(Trainer):
    """A `Trainer` that exports stock formats, and touches only its own files.

    Args:
        model: The model to train.
        args: The trainer's own arguments.
        **options: The other arguments of `Trainer`.

    Attributes:
        run: What each checkpoint stores beside the Trainer's own state.
        evidence: The examples and predictions for the report, once a run has finished.
    """

    args: Arguments

    def __init__(self, model: nn.Module, args: Arguments, **options: object) -> None:
        super().__init__(model, args, **options)
        self.run = RunState()
        self.evidence: Evidence | None = None
        self.signals = Signals()
        self.guard = Guard(self.accelerator, self.signals)
        self.add_callback(self.guard)
        self._checkpoint_limit: int | None = None
        self._exported: set[Path] = set()

    @property
    def results(self) -> Results:
        """The run's counts and scores, as `all_results.json` has them."""
        return self.run.results

    @property
    def output_folder(self) -> Path:
        """Where the run saves its checkpoints and its model."""
        return Path(str(self.args.output_dir))

    # What each trainer supplies.

    def settings(self) -> Settings:
        """Return the resolved recipe, which the model card shows. It must hold no path."""
        raise NotImplementedError

    def data_identity(self) -> Settings:
        """Return digests of the data, which a resumed run must share."""
        raise NotImplementedError

    def write_extras(self, folder: Path) -> None:
        """Write any other files of the output into `folder`."""

    # The finished model.

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Export the model in its stock format, with its card, results and report.

        Args:
            output_dir: Where to, if not to the run's own folder.
        """
        if _internal_call:
            super().save_model(output_dir, _internal_call)
            return
        folder = Path(output_dir or self.output_folder)
        self._export_despite_signals(folder)
        if self.args.push_to_hub:
            self._push(folder)

    def push_to_hub(
        self,
        commit_message: str | None = None,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        **card_options: object,
    ) -> str | None:
        """Export the model and upload it in one commit.

        Args:
            commit_message: The commit's summary.
            blocking: Has no effect: the upload is over when this returns.
            token: In place of `hub_token`, or of the saved login.
            revision: The branch, in place of `hub_revision` or main.
            **card_options: What `Trainer` takes for its own model card. Ours has no use for them.

        Returns:
            The model's id on the Hub, in the process that uploads it.
        """
        if card_options:
            logger.warning("hf_pairs writes its own model card, without %s.", ", ".join(card_options))
        self._export_despite_signals(self.output_folder)
        return self._push(self.output_folder, commit_message, token, revision)

    def init_hf_repo(self, *_: object, **__: object) -> None:
        """Only check the credentials: nothing is created on the Hub until the model is finished."""
        resolve_repository(self.args.repository, self.args.hub_token, self.args.hub_private_repo)

    def _export_despite_signals(self, folder: Path) -> None:
        with self.signals.caught():
            self.signals.defer()
            self._export(folder)
        if self.signals.received:
            raise stopped_when_finished(folder)

    def _export(self, folder: Path) -> None:
        self._check_weights()
        if not self.args.should_save:
            return
        with folders.claimed(folder):
            may_replace = self.args.overwrite_output_dir or folder.resolve() in self._exported
            if holds_our_model(folder) and not may_replace:
                overwrite = setting("overwrite_output_dir", True)
                raise InputError(f"{folder} already has a model. Choose another folder, or add {overwrite}.")
            with staging(folder, folders.BESIDE_THE_MODEL) as stage:
                self._write_output(stage)
            if self.guard.saved_last_step and folder == self.output_folder:
                checkpoints.remove_checkpoint(self._current_checkpoint)
        self._exported.add(folder.resolve())
        logger.info("Saved the model in %s", folder)

    def _write_output(self, folder: Path) -> None:
        export(self.model, self.processing_class, folder)
        card = model_card(self.model.config, self.settings(), self.results, self.args.hub_model_id)
        (folder / "README.md").write_text(card, encoding="utf-8")
        write_json(folder / folders.RESULTS, self.results)
        if self.evidence:
            run = Run(self.settings(), self.results, self.state.log_history, self.evidence)
            (folder / folders.REPORT).write_text(render_report(run), encoding="utf-8")
        self.write_extras(folder)

    def _push(
        self, folder: Path, commit_message: str | None = None, token: str | None = None, revision: str | None = None
    ) -> str | None:
        if not self.is_world_process_zero():
            return None
        args = self.args
        return hub.push(
            folder,
            args.repository,
            private=args.hub_private_repo,
            token=token or args.hub_token,
            revision=revision or args.hub_revision,
            commit_message=commit_message,
        )

    # Checkpoints.

    def _open_run(self, wanted: str | Path | bool | None) -> Path | None:
        """Check the output folder, and restore or start the run's state. Returns the checkpoint to go on from."""
        resuming = bool(wanted)
        checkpoint = checkpoints.checkpoint_to_resume(self.output_folder, wanted)
        start = self.model.name_or_path or self.model.encoder.name_or_path
        folders.check_output_dir(self.args, resuming, [start] if start and not resuming else [])
        if len(set(gather_object([checkpoint and checkpoint.name]))) > 1:
            raise InputError(
                f"The machines see different checkpoints. Put {setting('output_dir')} on a file system that they share."
            )
        self.evidence = None
        if checkpoint:
            self._restore_run(checkpoint)
        else:
            self.run = RunState(self._identity(), self.results)
        if self.args.should_save:
            folders.clear_checkpoints(self.output_folder, resuming)
        return checkpoint

    def _identity(self) -> Settings:
        start = self.args.model_name_or_path
        origin = {"model_name_or_path": start and str(start), "processes": self.args.world_size}
        return self.settings() | origin | self.data_identity()

    def _read_run(self, checkpoint: Path) -> RunState:
        return RunState.load(checkpoint)

    def _restore_run(self, checkpoint: Path) -> None:
        saved = self._read_run(checkpoint)
        if differences := saved.differences(self._identity()):
            raise InputError(
                f"{checkpoint} is from a run with other data or settings: {'; '.join(differences)}. "
                "Resume with that run's files and settings, or start a new run."
            )
        saved.results |= self.results
        self.run = saved
        logger.info("Resuming from %s", checkpoint)

    @property
    def _current_checkpoint(self) -> Path:
        return checkpoints.checkpoint_path(self.output_folder, self.state.global_step)

    @contextmanager
    def _rotating_own_checkpoints(self) -> Iterator[None]:
        """Trainer's own rotation deletes any folder named checkpoint-*, with whatever the user keeps in it."""
        self._checkpoint_limit = self.args.save_total_limit
        self.args.derive(save_total_limit=None)
        try:
            yield
        finally:
            self.args.derive(save_total_limit=self._checkpoint_limit)

    def _save_checkpoint(self, model: nn.Module, trial: object) -> None:
        self._check_weights()  # or a ruined checkpoint would push the good ones out
        checkpoint = self._current_checkpoint
        if self.args.should_save:
            (checkpoint / checkpoints.TRAINER_STATE).unlink(missing_ok=True)
            self.run.save(checkpoint)
        super()._save_checkpoint(model, trial)
        if self.args.should_save:
            checkpoints.remove_old_checkpoints(checkpoint, self._checkpoint_limit, self.state.best_model_checkpoint)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the Trainer's state comes next, and marks the checkpoint as finished

    def _load_scaler(self, checkpoint: str | None) -> None:
        if self.accelerator.scaler is not None:  # a run that began in fp16 may go on without it
            super()._load_scaler(checkpoint)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Checkpoints stay on this machine."""

    def _check_weights(self) -> None:
        if not torch.nn.utils.get_total_norm(self.model.parameters()).isfinite():
            raise diverged("a weight", self.state.global_step)


def stopped_when_finished(folder: Path) -> Interrupted:
    """Return the error for a signal that came so late that the model is in `folder` all the same."""
    return Interrupted(f"Stopped after the last step. The finished model is in {folder}.")
