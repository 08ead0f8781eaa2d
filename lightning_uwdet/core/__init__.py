"""Types and geometry that every other layer shares. No torch."""
