"""What a run does differently where the data has a class for each pixel."""
