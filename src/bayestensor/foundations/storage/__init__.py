"""The model file, safe writing, and the conventions of formats that several layers read."""
