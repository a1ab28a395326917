"""Users' own schemes: finding them, and holding them to the contract."""
