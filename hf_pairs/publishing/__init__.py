"""Stock-format export, model cards and the Hub."""
