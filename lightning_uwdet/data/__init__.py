"""From a labelled dataset to training and validation batches."""
