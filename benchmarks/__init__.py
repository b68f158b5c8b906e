"""What the method is measured against: other models, plain search, and the clock."""
