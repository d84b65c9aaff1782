"""`make test-upgrade`: the released clients and operator, beside those of the working tree."""
