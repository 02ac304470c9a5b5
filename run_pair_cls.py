"""Train a sentence-pair classifier from labelled pairs. Run it with `python` or `accelerate launch`."""

import sys

from hf_pairs.cli import main

if __name__ == "__main__":
    sys.exit(main(["pair-cls", *sys.argv[1:]]))
