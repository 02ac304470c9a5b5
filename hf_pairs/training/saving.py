"""What a trainer writes: checkpoints that resume exactly, the finished model, and its upload."""

import json
import logging
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import Trainer

from hf_pairs.data.writing import atomic_write, write_json
from hf_pairs.errors import InputError, RunError
from hf_pairs.publishing import hub
from hf_pairs.publishing.card import model_card
from hf_pairs.publishing.export import export, staging
from hf_pairs.reports.page import render_report
from hf_pairs.training import folders
from hf_pairs.training.callbacks import DIVERGED

logger = logging.getLogger(__name__)

Weights = dict[str, torch.Tensor]


class SavingTrainer(Trainer):
    """`results` holds the run's figures, `notes` what the report shows, and `copies` any other versions of the weights.

    All three are saved in each checkpoint.
    """

    data_digest: str

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.results: dict[str, Any] = {}
        self.notes: dict[str, Any] = {}
        self.copies: dict[str, Weights] = {}
        self._exported: set[Path] = set()

    def settings(self) -> dict[str, Any]:
        """The resolved recipe: all that a resumed run must share, apart from the data."""
        raise NotImplementedError

    def write_extras(self, folder: Path) -> None:
        """Adds any other files to the output."""

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Export the model in its stock format, with its card, results and report."""
        if _internal_call:
            super().save_model(output_dir, _internal_call)
            return
        folder = Path(output_dir or self.args.output_dir)
        self._check_weights()
        if self.args.should_save:
            if (folder / "config.json").exists() and not (self.args.overwrite_output_dir or folder in self._exported):
                raise InputError(f"{folder} already has a model. Choose another folder, or set overwrite_output_dir.")
            self._exported.add(folder)
            with staging(folder, (folders.REPORT, folders.PREDICTIONS)) as stage:
                export(self.model, self.processing_class, stage)
                card = model_card(self.model.config, self.settings(), self.results, self.args.hub_model_id)
                (stage / "README.md").write_text(card, encoding="utf-8")
                write_json(stage / folders.RESULTS, self.results)
                run = {"settings": self.settings(), "results": self.results, "history": self.state.log_history}
                if "train_runtime" in self.results:
                    (stage / folders.REPORT).write_text(
                        render_report(self.args.VERB, run | self.notes), encoding="utf-8"
                    )
                self.write_extras(stage)
            logger.info("Saved the model in %s", folder)
        if self.args.push_to_hub and self.is_world_process_zero():
            self._push(folder)

    def push_to_hub(self, **_: Any) -> None:
        """Export the model and upload it."""
        self.save_model()
        if not self.args.push_to_hub and self.is_world_process_zero():
            self._push(Path(self.args.output_dir))

    def init_hf_repo(self, token: str | None = None) -> None:
        """Only check the credentials: nothing is created on the Hub until the model is finished."""
        hub.resolve_repository(self.args.repository, self.args.hub_token, self.args.hub_private_repo)

    def _push(self, folder: Path) -> None:
        args = self.args
        hub.push(folder, args.repository, args.hub_private_repo, args.hub_token, args.hub_revision)

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        """Checkpoints stay on this machine."""

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._check_weights()  # or a ruined checkpoint would push the good ones out
        if self.args.should_save:
            folder = Path(self.args.output_dir, f"checkpoint-{self.state.global_step}")
            (folder / folders.TRAINER_STATE).unlink(missing_ok=True)
            with atomic_write(folder / folders.RUN_WEIGHTS) as path:
                save_file({f"{k}/{name}": w for k, copy in self.copies.items() for name, w in copy.items()}, path)
            write_json(
                folder / folders.RUN_NOTES, {"identity": self._identity(), "results": self.results, "notes": self.notes}
            )
        super()._save_checkpoint(model, trial)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        self.accelerator.wait_for_everyone()  # the Trainer's state comes next, and marks the checkpoint as whole

    def _identity(self) -> dict[str, Any]:
        start = {"model_name_or_path": self.args.model_name_or_path, "processes": self.args.world_size}
        return self.settings() | start | {"data": self.data_digest}

    def _restore_run(self, checkpoint: Path) -> None:
        saved, now = json.loads((checkpoint / folders.RUN_NOTES).read_bytes()), self._identity()
        was = saved["identity"]
        if changed := [f"{k} was {was.get(k)} and is {now.get(k)}" for k in was | now if was.get(k) != now.get(k)]:
            raise InputError(
                f"{checkpoint} is from a run with other data or settings: {'; '.join(changed)}. "
                "Resume with that run's files and flags, or start a new run."
            )
        self.results, self.notes = saved["results"] | self.results, saved["notes"]
        self.copies.clear()
        for key, weight in load_file(checkpoint / folders.RUN_WEIGHTS).items():
            copy, _, name = key.partition("/")
            self.copies.setdefault(copy, {})[name] = weight.clone()
        logger.info("Resuming from %s", checkpoint)

    def _check_weights(self) -> None:
        if not torch.nn.utils.get_total_norm(self.model.parameters()).isfinite():
            raise RunError(DIVERGED.format(what="a weight", step=self.state.global_step))
