"""What lines, rates and limits hold back."""
