"""The view state, independent of Qt: layers, the cursor, ROIs and their editor, and the tools."""
