"""The names that an exported model imports. It gets this version's if that is loaded already, so they stay."""
