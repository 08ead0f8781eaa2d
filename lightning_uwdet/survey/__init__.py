"""From detections over time to the counts of a survey. No torch."""
