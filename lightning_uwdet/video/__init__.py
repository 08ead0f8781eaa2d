"""Reading and writing video, with true times and an account of what is missing. No torch."""
