"""The user's files: importing them, and following what they import, open and fork."""
