"""Arrays and tables on disk. A file gives the values that its author meant, or a message that says why not.

The messages name the command line's flags, which is where these readers are used.
"""
