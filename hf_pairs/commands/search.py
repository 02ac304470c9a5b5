"""Find the texts of a corpus that are nearest to each query."""

from argparse import Namespace

from hf_pairs.commands import matching
from hf_pairs.commands.inputs import open_files, open_table
from hf_pairs.data.texts import Texts
from hf_pairs.data.writing import write_rows
from hf_pairs.matching.search import HIT_COLUMNS, search


def run(flags: Namespace) -> None:
    """Run the command."""
    corpus = Texts.read(open_table(flags), flags.text_columns, flags.id_column, unique_ids=False)
    queries = flags.query or open_files([flags.query_file], flags, flags.query_columns or flags.text_columns)
    classifier = matching.load_classifier(flags)
    hits = search(
        matching.load_encoder(flags),
        corpus,
        queries,
        flags.top_k,
        classifier,
        threshold=flags.threshold,
        query_columns=flags.query_columns,
        id_column=flags.id_column,
    )
    write_rows(hits, flags.output, [*HIT_COLUMNS, "cosine"] if classifier else HIT_COLUMNS)
