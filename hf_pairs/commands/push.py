"""Upload a finished model to the Hub: its weights, settings and card, and nothing else in its folder."""

from argparse import Namespace

from hf_pairs.publishing.hub import push


def run(flags: Namespace) -> None:
    """Run the command with its parsed `flags`."""
    print(push(flags.model, flags.hub_model_id, flags.hub_private_repo, revision=flags.hub_revision))
