"""From an image to detections, for any backend. No torch."""
