"""The page on which a result of `duplicates` or `link` is reviewed, and its doubtful pairs are answered."""
