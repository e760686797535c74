"""The image panes and their layout."""
