"""The ways to run a model. `protocols` says what one must do, and `choice` picks one."""
