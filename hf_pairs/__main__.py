"""`python -m hf_pairs` is the `hf-pairs` command."""

import sys

from hf_pairs.cli import main

sys.exit(main())
