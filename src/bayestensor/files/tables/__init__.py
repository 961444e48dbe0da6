"""Tables on disk: `sources` give cells, `values` give them meaning, and `read` joins the two."""
