"""What a saved folder is, and sentence-transformers' layout for one."""
