"""What people touch: explorers for notebooks."""
