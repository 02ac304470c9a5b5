"""Find the texts of a corpus that are nearest to each query."""

from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser, count
from hf_pairs.errors import ColumnError


def run(parser: Parser, argv: Sequence[str]) -> None:
    parser.add_model()
    parser.add_table("--corpus", "the texts to search")
    parser.add_argument("--id_column", help="the column of ids (default: `id`, or else row numbers)")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--query", nargs="+", action="extend", help="one or more texts to search for")
    source.add_argument("--query_file", help="a file of them")
    parser.add_argument("--query_columns", nargs="+", help="the columns of text in --query_file")
    parser.add_argument("--top_k", type=count, default=10, help="hits for each query (default: 10)")
    parser.add_argument("--classifier", help="a pair classifier that re-ranks the hits")
    parser.add_output()
    flags = parser.parse(argv)

    from hf_pairs.commands.inputs import model_options, open_table
    from hf_pairs.data.texts import Texts
    from hf_pairs.data.writing import write_rows

    corpus = Texts.read(open_table(flags), flags.text_columns, flags.id_column)
    queries = flags.query or _queries_in(flags.query_file, flags.query_columns)

    from hf_pairs import Classifier, Encoder, search

    options = model_options(flags)
    classifier = Classifier(flags.classifier, **options) if flags.classifier else None
    hits = search(Encoder(flags.model, **options), corpus, queries, flags.top_k, classifier)
    write_rows(hits, flags.output, ["query", "rank", "id", "text", "score", *["cosine"] * bool(classifier)])


def _queries_in(file: str, columns: Sequence[str] | None) -> list[str]:
    from hf_pairs.data.texts import Texts

    try:
        return Texts.read(file, columns).texts
    except ColumnError as error:
        raise ColumnError(error.problem, "Name those of the queries with --query_columns.") from error
