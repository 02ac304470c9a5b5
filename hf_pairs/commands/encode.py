"""Turn texts into vectors: row i of the output is text i."""

from argparse import Namespace

from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.data.texts import as_texts
from hf_pairs.inference.encoder import Encoder


def run(flags: Namespace) -> None:
    """Run the command with its parsed `flags`."""
    texts = as_texts(open_table(flags), flags.text_columns)
    encoder = Encoder(flags.model, **model_options(flags))
    encoder.save(texts, flags.output, flags.normalize)
