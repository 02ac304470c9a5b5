"""What every recipe sets. `tsdae/` and `pairs/` each have the recipes themselves."""

from dataclasses import dataclass

from transformers import SchedulerType


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The values of the flags that a user leaves out. Each field fills in the flag of its name."""

    learning_rate: float
    per_device_train_batch_size: int
    num_train_epochs: float
    lr_scheduler_type: SchedulerType
    warmup_steps: float
    weight_decay: float
