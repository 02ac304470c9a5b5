"""Upload a finished model to the Hub: its weights, settings and card, and nothing else in its folder."""

from collections.abc import Sequence

from hf_pairs.commands.parsing import Parser, boolean


def run(parser: Parser, argv: Sequence[str]) -> None:
    parser.add_argument("--model", required=True, help="a finished model's folder, or a Hub id to copy")
    parser.add_argument("--hub_model_id", required=True, help="NAME or OWNER/NAME")
    parser.add_argument(
        "--hub_private_repo", type=boolean, nargs="?", const=True, help="false makes a new repository public"
    )
    parser.add_argument("--hub_revision", help="a branch (default: main)")
    flags = parser.parse(argv)

    from hf_pairs import push

    print(push(flags.model, flags.hub_model_id, flags.hub_private_repo, revision=flags.hub_revision))
