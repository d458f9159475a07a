"""Speed, memory and accuracy, each against a reference measured in the same run. See docs/performance.md."""
