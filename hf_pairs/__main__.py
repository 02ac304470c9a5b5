import sys

from hf_pairs.cli import main

sys.exit(main())
