"""Find which texts mean the same: TSDAE sentence encoders and sentence-pair classifiers for `Trainer`."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Imported on first use, since torch and transformers take seconds that `hf-pairs --help` should not.
_MODULES = {
    "Classifier": "inference.classifier",
    "DataCollatorForDenoising": "batching.collators",
    "DataCollatorForPairs": "batching.collators",
    "Duplicates": "matching.duplicates",
    "DataCollatorForSiamese": "batching.collators",
    "Encoder": "inference.encoder",
    "InputError": "errors",
    "Links": "matching.links",
    "PairArguments": "training.arguments",
    "PairClassifier": "models.pair_classifier",
    "PairClassifierConfig": "models.pair_classifier",
    "PairTrainer": "training.pairs.trainer",
    "SiameseClassifier": "models.siamese",
    "SiameseConfig": "models.siamese",
    "Texts": "data.texts",
    "TsdaeArguments": "training.arguments",
    "TsdaeConfig": "models.tsdae",
    "TsdaeModel": "models.tsdae",
    "TsdaeTrainer": "training.tsdae.trainer",
    "evaluate": "evaluation.tasks",
    "find_duplicates": "matching.duplicates",
    "find_links": "matching.links",
    "push": "publishing.hub",
    "read_table": "data.reading",
    "search": "matching.search",
}


if TYPE_CHECKING:  # the same names, for editors and type checkers
    from hf_pairs.batching.collators import DataCollatorForDenoising as DataCollatorForDenoising
    from hf_pairs.batching.collators import DataCollatorForPairs as DataCollatorForPairs
    from hf_pairs.batching.collators import DataCollatorForSiamese as DataCollatorForSiamese
    from hf_pairs.data.reading import read_table as read_table
    from hf_pairs.data.texts import Texts as Texts
    from hf_pairs.errors import InputError as InputError
    from hf_pairs.evaluation.tasks import evaluate as evaluate
    from hf_pairs.inference.classifier import Classifier as Classifier
    from hf_pairs.inference.encoder import Encoder as Encoder
    from hf_pairs.matching.duplicates import Duplicates as Duplicates
    from hf_pairs.matching.duplicates import find_duplicates as find_duplicates
    from hf_pairs.matching.links import Links as Links
    from hf_pairs.matching.links import find_links as find_links
    from hf_pairs.matching.search import search as search
    from hf_pairs.models.pair_classifier import PairClassifier as PairClassifier
    from hf_pairs.models.pair_classifier import PairClassifierConfig as PairClassifierConfig
    from hf_pairs.models.siamese import SiameseClassifier as SiameseClassifier
    from hf_pairs.models.siamese import SiameseConfig as SiameseConfig
    from hf_pairs.models.tsdae import TsdaeConfig as TsdaeConfig
    from hf_pairs.models.tsdae import TsdaeModel as TsdaeModel
    from hf_pairs.publishing.hub import push as push
    from hf_pairs.training.arguments import PairArguments as PairArguments
    from hf_pairs.training.arguments import TsdaeArguments as TsdaeArguments
    from hf_pairs.training.pairs.trainer import PairTrainer as PairTrainer
    from hf_pairs.training.tsdae.trainer import TsdaeTrainer as TsdaeTrainer
else:
    __all__ = list(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULES)
