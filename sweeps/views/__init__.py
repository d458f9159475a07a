"""What people and scripts read: views of a sweep's state."""
