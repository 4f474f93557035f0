"""The user's file with its costs beside each line."""
