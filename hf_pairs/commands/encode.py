"""Turn texts into vectors: row i of the output is text i."""

from argparse import Namespace

from hf_pairs import Encoder
from hf_pairs.commands.inputs import model_options, open_table
from hf_pairs.data.texts import Texts


def run(flags: Namespace) -> None:

    texts = Texts.read(open_table(flags), flags.text_columns).texts

    Encoder(flags.model, **model_options(flags)).save(texts, flags.output, flags.normalize)
