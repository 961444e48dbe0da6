"""The entry engine: functional Tucker, CP and train models of scattered readings."""
