"""Which texts are the same: candidates, evidence, probabilities, and then groups or links."""
