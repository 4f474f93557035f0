"""The inspected steps: from what a rank leaves to the published file, and from that file to the model."""
