"""Train a sentence encoder from unlabelled text. Run it with `python` or `accelerate launch`."""

import sys

from hf_pairs.cli import main

if __name__ == "__main__":
    sys.exit(main(["tsdae", *sys.argv[1:]]))
