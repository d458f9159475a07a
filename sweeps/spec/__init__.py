"""The sweep's specification: its schema, its search spaces, and reading it from YAML."""
