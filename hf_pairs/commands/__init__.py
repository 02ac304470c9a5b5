"""One module for each verb of `hf-pairs`: parse, call, print."""
