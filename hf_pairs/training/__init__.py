"""Arguments, recipes, trainers and checkpoints."""
